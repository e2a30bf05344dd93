package irctest

import (
	"bufio"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Features are what a Network offers beyond plain IRC.
type Features struct{ Accounts, Monitor bool }

// Network plays a server for one bot, with people whom the test moves about. It stands in where ngircd lacks
// accounts or MONITOR. The bot shares no channel with these people, so it sees no QUIT or NICK of theirs.
type Network struct {
	// Addr is "127.0.0.1:port".
	Addr string

	features Features

	mu        sync.Mutex
	bot       net.Conn
	people    map[string]*Person
	monitored []string
	signOns   int
	afterLine func()
}

// Person is one client of a Network. All have the same user name and host, like people behind one gateway.
type Person struct {
	network       *Network
	nick, account string
	signOn        int
	heard         []string
}

// StartNetwork serves a bot with the nick "bot" until the test ends.
func StartNetwork(t testing.TB, features Features) *Network {
	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	n := &Network{Addr: listener.Addr().String(), features: features, people: map[string]*Person{}}
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.locked(func() { n.bot, n.monitored = conn, nil })
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				n.locked(func() { n.answer(lines.Text()) })
			}
			conn.Close()
		}
	})
	t.Cleanup(func() {
		listener.Close()
		n.DropBot()
		serving.Wait()
	})
	return n
}

func (n *Network) locked(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

func (n *Network) write(format string, args ...any) {
	if n.bot != nil {
		fmt.Fprintf(n.bot, format+"\r\n", args...)
	}
}

func (n *Network) answer(line string) {
	command, rest, _ := strings.Cut(line, " ")
	switch {
	case line == "CAP LS 302" && n.features.Accounts:
		n.write("CAP * LS :account-tag")
	case line == "CAP LS 302":
		n.write("CAP * LS :")
	case strings.HasPrefix(line, "CAP REQ "):
		n.write("CAP * ACK %s", strings.TrimPrefix(line, "CAP REQ "))
	case line == "CAP END":
		n.write(":irc.test 001 bot :Welcome")
		if n.features.Monitor {
			n.write(":irc.test 005 bot MONITOR=100 :are supported")
		}
	case command == "PING":
		n.write(":irc.test PONG irc.test %s", rest)
	case strings.HasPrefix(line, "MONITOR + "):
		n.monitored = append(n.monitored, strings.ToLower(rest[2:]))
	case command == "WHOIS":
		n.whois(rest)
	case command == "PRIVMSG":
		nick, text, _ := strings.Cut(rest, " :")
		if p := n.people[strings.ToLower(nick)]; p != nil {
			p.heard = append(p.heard, text)
		}
		if after := n.afterLine; after != nil {
			n.afterLine = nil
			after()
		}
	}
}

func (n *Network) whois(nick string) {
	if p := n.people[strings.ToLower(nick)]; p == nil {
		n.write(":irc.test 401 bot %s :No such nick", nick)
	} else {
		n.write(":irc.test 311 bot %s web gateway.test * :A person", p.nick)
		if p.account != "" {
			n.write(":irc.test 330 bot %s %s :is logged in as", p.nick, p.account)
		}
		// Networks give the time of signing on only for people on the asker's own server.
		if !n.features.Monitor {
			n.write(":irc.test 317 bot %s 0 %d :seconds idle, signon time", p.nick, p.signOn)
		}
	}
	n.write(":irc.test 318 bot %s :End of WHOIS", nick)
}

// DropBot closes the bot's socket.
func (n *Network) DropBot() {
	n.locked(func() {
		if n.bot != nil {
			n.bot.Close()
		}
	})
}

// Arrive connects a person, who is not logged in if the account is empty. Whoever had the nick quits.
func (n *Network) Arrive(nick, account string) *Person {
	p := &Person{network: n, nick: nick, account: account}
	n.locked(p.takeNick)
	return p
}

// ArriveAfterNextLine is Arrive, but it happens right after the bot's next PRIVMSG.
func (n *Network) ArriveAfterNextLine(nick, account string) *Person {
	p := &Person{network: n, nick: nick, account: account}
	n.locked(func() { n.afterLine = p.takeNick })
	return p
}

func (p *Person) takeNick() {
	n, key := p.network, strings.ToLower(p.nick)
	if n.people[key] != nil && slices.Contains(n.monitored, key) {
		n.write(":irc.test 731 bot :%s", p.nick)
	}
	n.signOns++
	n.people[key], p.signOn = p, n.signOns
}

// Say sends text to a channel, or to "bot".
func (p *Person) Say(target, text string) {
	tags := ""
	if p.account != "" {
		tags = "@account=" + p.account + " "
	}
	p.network.locked(func() { p.network.write("%s:%s!web@gateway.test PRIVMSG %s :%s", tags, p.nick, target, text) })
}

// Heard returns the lines that the bot has sent to this person, joined with "|".
func (p *Person) Heard() (text string) {
	p.network.locked(func() { text = strings.Join(p.heard, "|") })
	return text
}

package driver

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// chunked returns a body in pieces of the sizes that size gives.
type chunked struct {
	rest []byte
	size func() int
}

func (c *chunked) Read(into []byte) (int, error) {
	if len(c.rest) == 0 {
		return 0, io.EOF
	}
	n := copy(into, c.rest[:min(c.size(), len(c.rest))])
	c.rest = c.rest[n:]
	return n, nil
}

func readMessages(r *streamReader, format abi.StreamFormat) (all []streamMessage) {
	next := r.nextLine
	if format == abi.StreamEvents {
		next = r.nextEvent
	}
	for message, err := next(); err == nil; message, err = next() {
		all = append(all, message)
	}
	return all
}

func TestCuttingAStream(t *testing.T) {
	const lines, events = abi.StreamLines, abi.StreamEvents
	long := strings.Repeat("x", maxEventField+1)
	for _, c := range []struct {
		name   string
		format abi.StreamFormat
		framed bool
		body   string
		want   []string // each as type|id|data
	}{
		{"line endings", lines, false, "\ufeffa\r\n\nb\rc\n", []string{"||a", "||", "||b\rc"}},
		{"a last line that may be cut short", lines, false, "a\nb", []string{"||a"}},
		{"a last line that is whole", lines, true, "a\nb", []string{"||a", "||b"}},
		{"the limit of a line", lines, false, "\ufeff0123456789\r\n0123456789a\n0123456789\rab\nc\n", []string{"||0123456789", "large", "large", "||c"}},
		{"event endings", events, false, "data: a\r\rdata: b\r\n\r\ndata: c\n\ndata: d\r\n\n", []string{"message||a", "message||b", "message||c", "message||d"}},
		{"only one BOM", events, false, "\ufeffdata:a\n\n\ufeffdata:b\n\n", []string{"message||a"}},
		{"only one space", events, false, "data:  a: b\n\n", []string{"message|| a: b"}},
		{"several data lines", events, false, "data: a\ndata\ndata: b\n\n", []string{"message||a\n\nb"}},
		{"empty data", events, false, "data\n\ndata\ndata\n\n", []string{"message||", "message||\n"}},
		{"ignored lines", events, false, ": hi\n\nretry: 5\nData: x\ndata : y\n\n", nil},
		{"a type lasts one event", events, false, "event: x\n\ndata: a\n\nevent: y\nevent: z\ndata: b\n\ndata: c\n\n", []string{"message||a", "z||b", "message||c"}},
		{"an id lasts", events, false, "id: 1\n\ndata: a\n\nid: 2\x00\ndata: b\n\nid\ndata: c\n\n", []string{"message|1|a", "message|1|b", "message||c"}},
		{"an unfinished last event", events, true, "data: a\n\ndata: b\n", []string{"message||a"}},
		{"the limit of an event", events, false, "data: 01234\ndata: 5678\n\ndata: 0123456789\ndata\n\ndata: c\n\n", []string{"message||01234\n5678", "large", "message||c"}},
		{"a long id", events, false, "id: 1\nid: " + long + "\ndata: a\n\n:" + long + long + "\ndata: b\n\n", []string{"large", "message|1|b"}},
	} {
		for _, size := range []int{1, 2, 3, 1 << 20} {
			body := &chunked{[]byte(c.body), func() int { return size }}
			var got []string
			for _, m := range readMessages(&streamReader{body: bufio.NewReader(body), limit: 10, framed: c.framed}, c.format) {
				if got = append(got, fmt.Sprintf("%s|%s|%s", m.kind, m.lastID, m.data)); m.tooLarge {
					got[len(got)-1] = "large"
				}
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("%s, in chunks of %d: got %q, want %q", c.name, size, got, c.want)
			}
		}
	}
}

// Whatever the chunks, the line endings and the breaks between data lines, a guest gets the text that was sent, without the secrets.
func TestNoChunkingLetsASecretThrough(t *testing.T) {
	const short = "pin4x7"
	d := &Driver{grant: &grant.Grant{Manifest: &abi.Manifest{}, Guard: guard.New(token), Echoes: guard.NewEchoes(short)}}
	d.limits.EnvelopeKiB = 4096
	quoted := string(testenv.Must(json.Marshal(token))(t))
	inBase64 := base64.StdEncoding.EncodeToString([]byte(token))[:len(token)*8/6]
	secrets := []string{token, url.QueryEscape(token), quoted[1 : len(quoted)-1], inBase64, short}
	words := []string{"plain", "é", ":", "data:", "  ", strings.Repeat("long", 1500)}

	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 1))
		pick := func(list ...string) string { return list[random.IntN(len(list))] }
		format := abi.StreamFormat(pick("lines", "events"))
		var body strings.Builder
		var want []string
		for range 1 + random.IntN(5) {
			var sent, clean string
			for range 1 + random.IntN(4) {
				word, secret, cuts := pick(words...), pick(secrets...), random.IntN(4)
				if format == abi.StreamEvents {
					word += pick("", "\n")
					for range cuts {
						at := 1 + random.IntN(len(secret)-1)
						secret = secret[:at] + "\n" + secret[at:]
					}
				}
				sent, clean = sent+word+" "+secret+" ", clean+word+" "+guard.Placeholder+" "
			}
			want = append(want, clean)
			if format == abi.StreamLines {
				body.WriteString(sent + pick("\n", "\r\n"))
				continue
			}
			for line := range strings.SplitSeq(sent, "\n") {
				body.WriteString(pick("", ": comment\n") + "data: " + line + pick("\n", "\r\n", "\r"))
			}
			body.WriteString(pick("\r\n", "\r"))
		}

		largest := 1 << random.IntN(14)
		chunks := &chunked{[]byte(body.String()), func() int { return 1 + random.IntN(largest) }}
		messages := readMessages(&streamReader{body: bufio.NewReader(chunks), limit: int(d.maxInput())}, format)
		if len(messages) != len(want) {
			t.Fatalf("seed %d: got %d messages, want %d", seed, len(messages), len(want))
		}
		for i, message := range messages {
			if got := d.eventForGuest(abi.Target{}, message).Data; !bytes.Equal(got, []byte(want[i])) {
				t.Fatalf("seed %d: got %.300q, want %.300q", seed, got, want[i])
			}
		}
	}
}

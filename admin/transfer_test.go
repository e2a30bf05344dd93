package admin

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/gofiber/fiber/v2"
	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const largeBody = 19 << 20

// pipeEnd is the server's end of a connection in memory, whose deadlines follow a test's clock.
type pipeEnd struct{ net.Conn }

func (pipeEnd) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (pipeEnd) CloseWrite() error    { return net.ErrClosed }

// servePipe serves one connection as the host's server does, and returns the client's end.
func servePipe(t *testing.T) net.Conn {
	app := newApp(fiber.DefaultErrorHandler)
	app.Server().NoDefaultDate = true // The date comes from a goroutine that never ends.
	app.Get("/stream", func(c *fiber.Ctx) error { return c.SendStream(bytes.NewReader(make([]byte, largeBody)), largeBody) })
	app.Get("/whole", func(c *fiber.Ctx) error { return c.Send(make([]byte, largeBody)) })
	app.Post("/", func(c *fiber.Ctx) error {
		r := &request{Ctx: c, server: &Server{}, socket: c.Context().Conn().(*socket)}
		r.hold(&r.socket.asCaller, "test")
		body, err := r.body(largeBody)
		if err != nil {
			return err
		}
		return c.JSON(len(body))
	})
	app.Handler() // This builds the routes.
	client, server := net.Pipe()
	conn := newSocket(pipeEnd{server}, testenv.Must(newAdmission())(t))
	var serving sync.WaitGroup
	serving.Go(func() { _ = app.Server().ServeConn(conn) })
	t.Cleanup(func() {
		client.Close()
		serving.Wait()
	})
	return client
}

// copyAtPace copies 100 KB and then pauses, again and again.
func copyAtPace(to io.Writer, from io.Reader, pause time.Duration) (total int64) {
	for {
		n, err := io.CopyN(to, from, 100_000)
		if total += n; err != nil {
			return total
		}
		time.Sleep(pause)
	}
}

func TestASlowDownloadArrivesWholeAndAStalledOneIsDropped(t *testing.T) {
	for _, path := range []string{"/stream", "/whole"} {
		for pause, whole := range map[time.Duration]bool{time.Second: true, time.Minute: true, writeTimeout + time.Second: false} {
			synctest.Test(t, func(t *testing.T) {
				client := servePipe(t)
				fmt.Fprintf(client, "GET %s HTTP/1.1\r\nHost: a\r\n\r\n", path)
				response := testenv.Must(http.ReadResponse(bufio.NewReader(client), nil))(t) //nolint:bodyclose // It is closed below.
				defer response.Body.Close()
				if got := copyAtPace(io.Discard, response.Body, pause); (got == largeBody) != whole {
					t.Errorf("%s, with pauses of %v: %d of %d bytes arrived", path, pause, got, largeBody)
				}
			})
		}
	}
}

func TestASlowUploadArrivesWholeAndAStalledOneIsDropped(t *testing.T) {
	for pause, want := range map[time.Duration]string{10 * time.Second: fmt.Sprint(largeBody), readTimeout + time.Second: errCutOff.Message} {
		synctest.Test(t, func(t *testing.T) {
			client := servePipe(t)
			var sending sync.WaitGroup
			defer sending.Wait()
			sending.Go(func() {
				fmt.Fprintf(client, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n", largeBody)
				copyAtPace(client, bytes.NewReader(make([]byte, largeBody)), pause)
			})
			response := testenv.Must(http.ReadResponse(bufio.NewReader(client), nil))(t) //nolint:bodyclose // It is closed below.
			defer response.Body.Close()
			if got := string(testenv.Must(io.ReadAll(response.Body))(t)); got != want {
				t.Errorf("with pauses of %v the answer is %q, want %q", pause, got, want)
			}
		})
	}
}

func TestADownloadsNameIsOnePlainName(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "é", ".", "..", "/", `\`, " ", "\x00", "\r\n", "\u0085", "\u202e", "\u2066", "\u200f", "\u061c", "\u2028"})
	rapid.Check(t, func(t *rapid.T) {
		given := strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), "")
		name := downloadName(given)
		hidden := strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
		if name == "" || name[0] == '.' || hidden || strings.ContainsAny(name, `/\`) || downloadName(name) != name {
			t.Fatalf("%q became %q", given, name)
		}
		if got := downloadName(given + "/نامه\u200cها 2.tar.gz"); got != "نامه\u200cها 2.tar.gz" {
			t.Fatalf("an ordinary name became %q", got)
		}
	})
}

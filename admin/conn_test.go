package admin

import (
	"bufio"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/gofiber/fiber/v2"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAConnectionThatClosesUnderARequestDoesNotPanic(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	app := fiber.New(fiber.Config{DisableStartupMessage: true, ReadTimeout: time.Minute, WriteTimeout: time.Minute})
	app.Get("/", func(c *fiber.Ctx) error { return c.Context().Conn().(*socket).halfCloser.Close() })
	served := make(chan error, 1)
	go func() { served <- app.Listener(newSocketListener(listener, testenv.Fixture(newAdmission()))) }()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	if line, err := bufio.NewReader(conn).ReadString('\n'); err == nil {
		t.Errorf("a closed connection answered %q", line)
	}
	if err := app.Shutdown(); err != nil || <-served != nil {
		t.Errorf("the server did not stop cleanly: %v", err)
	}
}

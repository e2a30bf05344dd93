package driver

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"net"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// lineWire carries lines over TCP or TLS. The dialer's TCP keep-alive is its ping.
type lineWire struct {
	conn   net.Conn
	reader *bufio.Reader
}

func dialLines(ctx context.Context, scope *egress.Scope, origin manifest.Origin) (wire, error) {
	conn, err := scope.Dial(ctx, origin.Host, origin.Port, origin.Secure())
	if err != nil {
		return nil, err
	}
	return &lineWire{conn: conn, reader: bufio.NewReader(conn)}, nil
}

// read drops a last line that has no ending, since it may have been cut short.
func (w *lineWire) read(_ context.Context, limit int64) ([]byte, bool, error) {
	var line []byte
	for {
		piece, err := w.reader.ReadSlice('\n')
		if int64(len(line)) <= limit+2 {
			line = append(line, piece...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), false, err
		}
	}
}

func (w *lineWire) write(ctx context.Context, f frame) error {
	deadline, _ := ctx.Deadline()
	if err := w.conn.SetWriteDeadline(deadline); err != nil {
		return err
	}
	_, err := w.conn.Write(f.data)
	return err
}

func (w *lineWire) close(int) { w.conn.Close() }

package driver

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
)

// maxEventField is the most bytes in the type or the id of a server-sent event.
const maxEventField = 4096

var byteOrderMark = []byte("\ufeff")

// streamMessage is a line or a server-sent event, before redaction.
type streamMessage struct {
	data         []byte
	kind, lastID string
	// tooLarge is set if a part of the message was over its limit. Then data may be cut short.
	tooLarge bool
}

// streamReader cuts a response's body into messages. It returns only whole ones, wherever the network has
// cut the body, so the guard always sees a secret in one piece.
type streamReader struct {
	body *bufio.Reader
	// limit is the most bytes in a message's data.
	limit int
	// framed is set if the body marks its own end, so that io.EOF cannot mean a lost connection.
	framed bool
	lastID string

	started, afterCR bool
}

// readLine returns the bytes before the first of the endings, and drops those beyond keep. With an
// error it returns the unfinished line.
func (r *streamReader) readLine(endings string, keep int) (line []byte, err error) {
	if !r.started {
		r.started = true
		line, err = r.readLine(endings, keep+len(byteOrderMark))
		return bytes.TrimPrefix(line, byteOrderMark), err
	}
	for {
		if _, err := r.body.Peek(1); err != nil {
			return line, err
		}
		// Neither Peek nor Discard can fail for bytes that are buffered.
		buffered, _ := r.body.Peek(r.body.Buffered())
		// A CR ends its line at once, since the LF that may follow can be long in coming.
		secondHalf := r.afterCR && buffered[0] == '\n'
		if r.afterCR = false; secondHalf {
			_, _ = r.body.Discard(1)
			continue
		}
		end := bytes.IndexAny(buffered, endings)
		if end < 0 {
			line = appendUpTo(line, buffered, keep)
			_, _ = r.body.Discard(len(buffered))
			continue
		}
		line, r.afterCR = appendUpTo(line, buffered[:end], keep), buffered[end] == '\r'
		_, _ = r.body.Discard(end + 1)
		return line, nil
	}
}

func appendUpTo(data, more []byte, size int) []byte {
	return append(data, more[:max(min(len(more), size-len(data)), 0)]...)
}

// nextLine returns a line that ends with LF or CR LF. A last line with no ending counts only in a framed body.
func (r *streamReader) nextLine() (streamMessage, error) {
	line, err := r.readLine("\n", r.limit+len("\r")+1)
	if isLast := errors.Is(err, io.EOF) && r.framed && len(line) > 0; err != nil && !isLast {
		return streamMessage{}, err
	}
	line = bytes.TrimSuffix(line, []byte("\r"))
	return streamMessage{data: line, tooLarge: len(line) > r.limit}, nil
}

// nextEvent returns a server-sent event, by the HTML standard's rules for interpreting an event stream. It
// ignores the field "retry", since the host has its own backoff, and leaves invalid UTF-8 as it is.
func (r *streamReader) nextEvent() (streamMessage, error) {
	var event streamMessage
	for hasData := false; ; {
		line, err := r.readLine("\r\n", len("event: ")+max(r.limit, maxEventField)+1)
		switch {
		case err != nil:
			return streamMessage{}, err
		case len(line) == 0 && hasData:
			event.kind, event.lastID = cmp.Or(event.kind, "message"), r.lastID
			event.tooLarge = event.tooLarge || len(event.data) > r.limit
			return event, nil
		case len(line) == 0:
			event = streamMessage{}
			continue
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch field := string(name); {
		case field == "data":
			if hasData {
				event.data = appendUpTo(event.data, []byte("\n"), r.limit+1)
			}
			event.data, hasData = appendUpTo(event.data, value, r.limit+1), true
		case (field == "event" || field == "id") && len(value) > maxEventField:
			event.tooLarge = true
		case field == "event":
			event.kind = string(value)
		case field == "id" && bytes.IndexByte(value, 0) < 0:
			r.lastID = string(value)
		}
	}
}

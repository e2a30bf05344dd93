package abi

import (
	"bytes"
	"testing"
)

// FuzzEnvelope checks that Unmarshal agrees with the CBOR library, and that what it accepts survives a round trip.
func FuzzEnvelope(f *testing.F) {
	message := must(Marshal(Message{MessageID: "1", ConversationID: "c", SenderID: "s", Text: "t", Command: &Command{Name: "new"}}))
	f.Add(must(Marshal(Reply{OK: must(Marshal(Sent{MessageID: "7"})), Effects: []Call{{Op: OpEmit, Args: message}}})))
	f.Add(must(Marshal(Reply{Err: &Error{Code: CodeInvalid, Message: "no", RetryAfterMS: 5, Permanent: true}})))
	f.Add(message)
	f.Add(must(Marshal(Response{Status: 200, Headers: map[string]string{"a": "b"}, Body: []byte("x")})))
	f.Add(must(Marshal(WebhookRequest{Method: "POST", Headers: map[string]string{"a": "b"}, Body: []byte("x")})))
	f.Fuzz(func(t *testing.T, data []byte) {
		agrees[Reply](t, data)
		agrees[Call](t, data)
		agrees[Message](t, data)
		agrees[Response](t, data)
		agrees[WebhookRequest](t, data)
		agrees[Request](t, data)
	})
}

func agrees[T any](t *testing.T, data []byte) {
	var ours, theirs, again T
	err := Unmarshal(data, &ours)
	if want := decoder.Unmarshal(data, &theirs); len(data) > 0 && (err == nil) != (want == nil) {
		t.Fatalf("%T: %v, and the library says %v", ours, err, want)
	} else if err != nil {
		return
	}
	encoded := must(Marshal(ours))
	if !bytes.Equal(encoded, must(encoder.Marshal(theirs))) {
		t.Fatalf("%T: read as %+v, and by the library as %+v", ours, ours, theirs)
	}
	if err := Unmarshal(encoded, &again); err != nil || !bytes.Equal(encoded, must(Marshal(again))) {
		t.Fatalf("%T: %x does not survive a round trip: %v", ours, encoded, err)
	}
}

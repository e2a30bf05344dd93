package shop

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// verify checks that Bulkhead signed this request in the last five minutes, and returns the user that it acts for.
func verify(r *http.Request, body []byte, secret string) (subject string, ok bool) {
	header := func(name string) string { return r.Header.Get("X-Bulkhead-" + name) }
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "%s\n%s\n%s\n%s\n%x\n%s\n%s\n%s", header("Timestamp"), r.Method, r.URL.EscapedPath(), r.URL.RawQuery,
		sha256.Sum256(body), header("Subject"), header("Tenant"), header("Invocation"))
	seconds, _ := strconv.ParseInt(header("Timestamp"), 10, 64) // An invalid timestamp becomes 0, which is too old.
	subject, err := url.PathUnescape(header("Subject"))
	return subject, err == nil && subject != "" && time.Since(time.Unix(seconds, 0)).Abs() < 5*time.Minute &&
		hmac.Equal([]byte(header("Signature")), fmt.Appendf(nil, "v1=%x", mac.Sum(nil)))
}

func (s *shop) signed(handle func(r *http.Request, subject string) (int, any)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		subject, ok := verify(r, body, s.SigningSecret)
		if err != nil || !ok {
			reply(w, http.StatusUnauthorized, problem("the signature is missing or wrong"))
			return
		}
		s.Log("%s %s as %q, with a valid signature", r.Method, r.URL.EscapedPath(), subject)
		r.Body = io.NopCloser(bytes.NewReader(body))
		s.mu.Lock()
		defer s.mu.Unlock()
		status, answer := handle(r, subject)
		reply(w, status, answer)
	}
}

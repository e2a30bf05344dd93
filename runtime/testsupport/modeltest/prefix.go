package modeltest

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
)

// canonical returns JSON that is the same for equal values.
func canonical(value any) string {
	encoded, _ := json.Marshal(value)
	var plain any
	_ = json.Unmarshal(encoded, &plain)
	encoded, _ = json.Marshal(plain)
	return string(encoded)
}

func chain(hash string, value any) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(hash+canonical(value))))
}

// signedThought is what a signature vouches for.
type signedThought struct {
	text string
	// prefix and previous are the transcript before an Anthropic thinking block.
	prefix, previous string
	// id and follower are the ids of a Responses reasoning item and of the item after it.
	id, follower string
}

// transcript is what Claude's signatures cover: a hash of all but the thinking, and the latest signature.
type transcript struct{ hash, signature string }

func (t *transcript) add(role string, b block) {
	b.Cache = nil
	t.hash = chain(t.hash, []any{role, b})
}

func (t *transcript) sign(s *Server, signature, thinking string) string {
	s.thoughts[signature] = signedThought{text: thinking, prefix: t.hash, previous: t.signature}
	t.signature = signature
	return signature
}

// checkSignatures makes Anthropic's prefix check. Thinking may be left out at the start or the end, but not in between.
func (wire anthropicRequest) checkSignatures(s *Server, request *Request) error {
	t := transcript{hash: chain(request.definitions, request.System)}
	for i, m := range wire.Messages {
		for j, b := range m.Content {
			if b.Type != "thinking" {
				t.add(m.Role, b)
				continue
			}
			switch signed, ok := s.thoughts[b.Signature]; {
			case !ok || signed.text != b.Thinking:
				return fmt.Errorf("messages.%d.content.%d: invalid `signature` in `thinking` block", i, j)
			case signed.prefix != t.hash || t.signature != "" && signed.previous != t.signature:
				return fmt.Errorf("messages.%d.content.%d: invalid `signature` in `thinking` block: it is bound to a different conversation", i, j)
			}
			t.signature = b.Signature
		}
	}
	request.signed = t
	return nil
}

// ForgetSignatures makes all earlier reasoning invalid, as a change of account does.
func (s *Server) ForgetSignatures() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.thoughts)
}

// minCachedTokens is the shortest prefix that the providers cache.
const minCachedTokens = 1024

// useCache returns the tokens of the longest prefix that an earlier request wrote to the cache, and writes this request's.
func (s *Server) useCache(r Request) (cached int) {
	start := chain(r.definitions, r.System)
	hash, size := start, len(r.definitions)+len(r.System)
	for i := 0; ; i++ {
		if s.cache[hash] && size/4 >= minCachedTokens {
			cached = min(size/4, r.tokens)
		}
		if i == len(r.Messages) {
			break
		}
		hash, size = chain(hash, r.Messages[i]), size+r.Messages[i].bytes()
	}
	s.cache[start], s.cache[hash] = s.cache[start] || r.cachesStart, s.cache[hash] || r.cachesEnd
	return cached
}

package model

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

// minToldTokens is the smallest context size that is believed of a server.
const minToldTokens = 256

func plausibleSize(size int) int {
	if size < minToldTokens {
		return 0
	}
	return min(size, maxContextTokens)
}

// sizeInError has the ways in which servers name their limit when a request is too long.
var sizeInError = regexp.MustCompile(strings.Join([]string{
	`(?:context length|context size|model length|prompt length)(?: is| of)?(?: only)? \(?(\d+)`, // OpenAI, vLLM, llama.cpp, LM Studio, xAI
	`(?:n_ctx|max_model_len)[=: (]{1,3}(\d+)`,
	`> (\d+) maximum`, `context limit: \d+ \+ \d+ > (\d+)`, // Anthropic
	`configured limit of (\d+)`,         // OpenAI
	`with (\d+) maximum context length`, // Mistral
	`tokens allowed \(?(\d+)`,           // Gemini
}, "|"))

// contextSize returns the size that a too-long error names, or zero. Some servers quote the request in an error,
// so words that are also in the request do not count: a person could otherwise shrink the context of every chat.
func (f *failure) contextSize(request []byte) int {
	match := sizeInError.FindStringSubmatch(strings.ToLower(f.text))
	if match == nil || !f.tooLong() {
		return 0
	}
	if quoted, _ := json.Marshal(match[0]); bytes.Contains(bytes.ToLower(request), bytes.Trim(quoted, `"`)) {
		return 0
	}
	size, _ := strconv.Atoi(strings.Join(match[1:], ""))
	return plausibleSize(size)
}

// Ollama's default context sizes are powers of two.
const (
	minOllamaContext     = 2048
	defaultOllamaContext = 4096
)

// cutTo reports whether a count is what Ollama cuts an overlong prompt to: the whole context or, in later versions, half of it and a few tokens.
func cutTo(size, counted int) bool {
	return counted == size || counted == size-1 || counted == size/2+2 || counted == size/2+3
}

// usualSizeFor returns the power of two that a prompt with this count may have been cut to, or zero.
func usualSizeFor(counted int) int {
	for size := minOllamaContext; size <= maxContextTokens; size *= 2 {
		if cutTo(size, counted) {
			return size
		}
	}
	return 0
}

// truncatedTo returns Ollama's context size if its count of the prompt shows that it cut the prompt in silence, or zero.
func truncatedTo(a *answer, p prompt, w window) int {
	counted, estimated := int(a.usage.Input), p.textTokens()
	if counted <= 0 || !a.fromOllama && w.server != ollama {
		return 0
	}
	if w.told > 0 {
		if cutTo(w.told, counted) && estimated > w.told*2/3 {
			return w.told
		}
		return 0
	}
	// A count can be such a number by chance, so it must also be too low.
	if size := usualSizeFor(counted); size > 0 && size < estimated && counted < estimated/2 {
		return size
	}
	// It drops whole messages first. No language has so few tokens that it would explain a count this low.
	for size := defaultOllamaContext; size < estimated && counted < estimated/4 && !p.hasImages() && w.source == FromDefault; size *= 2 {
		if counted <= size {
			return size
		}
	}
	return 0
}

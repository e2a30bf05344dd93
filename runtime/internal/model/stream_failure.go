package model

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strconv"
)

// statusOfCode has the HTTP status of the named errors that another attempt would meet again.
var statusOfCode = []struct {
	code   *regexp.Regexp
	status int
}{
	{regexp.MustCompile(`^permission_(error|denied)$`), http.StatusForbidden},
	{regexp.MustCompile(`^not_found_error$`), http.StatusNotFound},
	{regexp.MustCompile(`^request_too_large$`), http.StatusRequestEntityTooLarge},
	{regexp.MustCompile(`^(invalid|unsupported|image)_|^(empty_image_file|failed_to_download_image|content_filter)$|_policy(_violation)?$`), http.StatusBadRequest},
}

// streamFailure reads an error that came after the status 200. OpenRouter, vLLM and llama.cpp give the status
// that it would have had as its code. OpenAI and Anthropic give a name.
func streamFailure(body []byte) *failure {
	f, fields := &failure{text: errorText(body), inStream: true}, errorFields(body)
	for _, field := range []json.RawMessage{fields["code"], fields["type"]} {
		code := jsonText(field)
		if status, err := strconv.Atoi(code); err == nil && status >= 400 && status < 600 {
			f.status = status
			return f
		}
		for _, known := range statusOfCode {
			if known.code.MatchString(code) {
				f.status = known.status
				return f
			}
		}
	}
	return f
}

package wire

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// MaxText is the most bytes of a response that a result holds.
const MaxText = 256 << 10

// Result turns a response into the result of the call.
func Result(response sdk.Response) (sdk.ToolResult, error) {
	text := bodyText(response)
	switch class := response.Status / 100; {
	case class == 2 && text == "":
		return sdk.ToolResult{Text: StatusLine(response.Status) + ", with no body"}, nil
	case class == 2:
		return sdk.ToolResult{Text: text}, nil
	case class >= 5:
		return sdk.ToolResult{}, sdk.Uncertain("%s", tree.Shorten(StatusLine(response.Status)+"\n"+text, 500))
	default:
		// 302 and 303 point at the outcome of a write. 301, 307 and 308 ask for the request to be made elsewhere,
		// so it was not carried out.
		rejected := class == 4 || response.Status == 301 || response.Status == 307 || response.Status == 308
		return sdk.ToolResult{Text: strings.TrimSuffix(StatusLine(response.Status)+"\n"+text, "\n"), Rejected: rejected}, nil
	}
}

// Package net/http has these too, but would double the size of the module.
var statusTexts = map[int]string{
	200: "OK", 201: "Created", 202: "Accepted", 204: "No Content",
	301: "Moved Permanently", 302: "Found", 303: "See Other", 304: "Not Modified", 307: "Temporary Redirect", 308: "Permanent Redirect",
	400: "Bad Request", 401: "Unauthorized", 403: "Forbidden", 404: "Not Found", 405: "Method Not Allowed", 406: "Not Acceptable",
	409: "Conflict", 410: "Gone", 412: "Precondition Failed", 413: "Content Too Large", 415: "Unsupported Media Type",
	422: "Unprocessable Content", 429: "Too Many Requests",
	500: "Internal Server Error", 501: "Not Implemented", 502: "Bad Gateway", 503: "Service Unavailable", 504: "Gateway Timeout",
}

// StatusLine returns a status as in "HTTP 404 Not Found".
func StatusLine(status int) string {
	return strings.TrimSpace("HTTP " + strconv.Itoa(status) + " " + statusTexts[status])
}

func bodyText(response sdk.Response) string {
	body, note := response.Body, ""
	if len(body) > MaxText {
		end := MaxText
		for end > MaxText-utf8.UTFMax && !utf8.RuneStart(body[end]) {
			end--
		}
		body, note = body[:end], fmt.Sprintf("\n[Cut at %d KiB; the whole response has %d bytes.]", MaxText>>10, len(body))
	}
	contentType := strings.ToLower(response.Headers["content-type"])
	mediaType, _, _ := strings.Cut(contentType, ";")
	isText := strings.HasPrefix(mediaType, "text/") || strings.HasSuffix(mediaType, "json") || strings.HasSuffix(mediaType, "xml")
	switch {
	case bytes.IndexByte(body, 0) >= 0 || !isText && (!utf8.Valid(body) || bytes.HasPrefix(body, []byte("%PDF-"))):
		return fmt.Sprintf("[A binary body of %d bytes, of type %.100s, is not shown.]", len(response.Body), cmp.Or(mediaType, "unknown"))
	case !utf8.Valid(body):
		return strings.ToValidUTF8(string(body), "\uFFFD") + "\n[Bytes that are not UTF-8 were replaced.]" + note
	}
	return string(body) + note
}

package web_test

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func connectTelegram(t *testing.T, h *hosttest.Host) *telegramtest.Server {
	server := telegramtest.Start(t)
	h.Connect("bot", object{
		"plugin": "telegram", "config": object{"api_base": server.URL, "allowed_user_ids": []string{"*"}},
		"secrets": object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(server.URL)},
	})
	return server
}

func photo(t *testing.T) []byte {
	picture := image.NewRGBA(image.Rect(0, 0, 640, 400))
	draw.Draw(picture, picture.Bounds(), image.NewUniform(color.RGBA{R: 40, G: 120, B: 160, A: 255}), image.Point{}, draw.Src)
	var encoded bytes.Buffer
	testenv.Check(t, jpeg.Encode(&encoded, picture, nil))
	return encoded.Bytes()
}

func TestMarkdownIsRenderedBothWays(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	const text = "It is **urgent**:\n\n- one\n- two\n\n> said before\n\n```go\nx := 2*3*4\n```\n\n" +
		"[https://bank.example](https://other.example/a) [run](javascript:alert(1)) ![pixel](https://other.example/p.png) " + markup
	connectTelegram(t, h).PushText(200, 200, text)
	b.Open("/conversations/bot?id=200")
	b.See(".received", "It is urgent:")
	h.Post("/api/v1/connections/bot/messages", object{"conversation_id": "200", "text": text}).Want(202)
	for _, message := range []string{".received", ".outgoing"} {
		equal(t, "bold", b.See(message+" .bold", "urgent"), "urgent")
		equal(t, "the quote", b.See(message+" blockquote", "said"), "said before")
		equal(t, "the code", b.See(message+" pre", "x"), "x := 2*3*4")
		b.See(message, "• two", "<script>alert(2)</script>")
		equal(t, "the links", b.Eval(`[...document.querySelectorAll("`+message+` .bubble a")].map(a => a.href).join(" ")`), "https://other.example/a https://other.example/p.png")
	}
	b.See(".received", "https://bank.example (other.example)")
	equal(t, "elements made from text", b.Eval(`document.querySelectorAll(".injected, main script, main img").length`), "0")
	b.Check("conversation-markdown")

	b.Click("As typed")
	equal(t, "the text as typed", b.See(".received", "**urgent**"), text)
	b.Click("As typed")
	b.See(".received .bold", "urgent")
}

func TestQuotesForwardsAndPicturesAreShown(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	server := connectTelegram(t, h)
	original := server.Album(200, 300, "The gate code is **4471**", photo(t))[0]
	original["from"].(object)["first_name"] = markup
	server.PushReply(200, 200, "Is this right?", original)
	b.Open("/conversations/bot?id=200")
	b.See(".quoted", "In reply to "+markup, "The gate code is 4471", "photo.jpg")
	b.SeeNo(".quoted", "Is this right?")
	loaded := func(selector string) {
		t.Helper()
		testenv.Eventually(t, "the picture loads", func() bool { return b.Eval(`document.querySelector("`+selector+`")?.naturalWidth ?? 0`) == "640" })
	}
	loaded(".quoted img")

	server.PushForward(200, 200, "Carol", "The meeting has moved")
	b.See(".quoted", "Forwarded from Carol", "The meeting has moved")
	server.PushDocument(200, 200, "", "drawing.svg", "image/svg+xml", []byte(`<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>`))
	b.See(".attachment", "drawing.svg")
	story := server.Message(200, 200, "")
	delete(story, "text")
	story["story"] = object{"id": 1, "chat": story["chat"]}
	server.Push("message", story)
	b.See(".omitted", "Left out: a story")
	equal(t, "pictures, and elements made from text", b.Eval(`document.querySelectorAll("main img, .injected").length`), "1")
	b.Check("conversation-quotes")

	b.Upload("Files to attach", tempFile(t, "map.jpg", photo(t)))
	b.Click("Send")
	b.See(".outgoing", "map.jpg", "Sent")
	loaded(".outgoing img")
	b.Check("conversation-picture")

	searchIn(b, "#history", "code is 4471")
	b.SeeNo("#history", "Carol")
	b.See("#history", "Is this right?")
	b.Check("conversation-search")
	b.Click("Trace")
	b.See("#message .quoted", "In reply to", "The gate code is **4471**", "photo.jpg")
	b.Check("trace-quote")
}

func TestMarksThatAreMeantLiterallyStay(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	server := connectTelegram(t, h)
	for i, text := range []string{"1) a\n5) b", `C:\temp\_x\*.csv`, "2*3*4", "see __init__"} {
		server.PushText(200, 200, text)
		h.WaitFor("/api/v1/messages", "messages.#", fmt.Sprint(i+1))
		h.Get("/api/v1/conversations").Is("conversations.0.last_text", text)
	}
	h.Get("/api/v1/connections/bot/history?conversation_id=200").Lacks(`"formatted"`)
}

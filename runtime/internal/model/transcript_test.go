package model_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

// A fixed seed makes runs repeatable; -rapid.seed=0 explores.
func init() { _ = flag.Set("rapid.seed", "1") }

var png = model.Image{MediaType: "image/png", Data: []byte("\x89PNG\r\n\x1a\npixels")}

func (f *fixture) alwaysAnswer() {
	f.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("Yes.") })
}

// limitContext sets a small context, and returns the bytes of text that it holds at the server's four per token.
func (f *fixture) limitContext() int {
	f.settings.ContextTokens, f.settings.MaxTokens = 8000, 1000
	f.connect()
	return 4 * 7000
}

func textBytes(r modeltest.Request) int {
	total := len(r.System)
	for _, m := range r.Messages {
		total += len(m.Text) + len(m.Thinking)
		for _, call := range m.Calls {
			total += len(call.Arguments)
		}
	}
	return total
}

func history(turns int) (messages []model.Message) {
	for i := range turns {
		call := model.Call{ID: fmt.Sprint("c", i), Name: "read", Arguments: "{}"}
		messages = append(messages, user(fmt.Sprint("question ", i)), model.Message{Role: model.RoleAssistant, Calls: []model.Call{call}},
			result(call, strings.Repeat("data ", 200)), model.Message{Role: model.RoleAssistant, Text: "answer"})
	}
	return append(messages, user("the last question"))
}

func TestALongTranscriptKeepsItsNewestTurns(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.alwaysAnswer()
		capacity := f.limitContext()
		f.ask(history(500)...)
		sent := f.last()
		if size := textBytes(sent); size > capacity || size < capacity/3 || sent.Last().Text != "the last question" ||
			!strings.HasPrefix(sent.Messages[0].Text, "question 4") {
			t.Errorf("%d bytes, from %q to %q", size, sent.Messages[0].Text, sent.Last().Text)
		}
	})
}

func TestAHugeResultIsShortenedAndTheQuestionKept(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.alwaysAnswer()
		capacity := f.limitContext()
		messages := history(1)[:3]
		messages[2].Text = "start " + strings.Repeat("世界", 200_000) + " end"
		f.ask(messages...)
		sent := f.last()
		if text := sent.Last().Text; textBytes(sent) > capacity || sent.Messages[0].Text != "question 0" ||
			!strings.HasPrefix(text, "start") || !strings.HasSuffix(text, "end") {
			t.Errorf("%d bytes", textBytes(sent))
		}
	})
}

func TestAContextSmallerThanTheSettingIsFound(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.alwaysAnswer()
		f.Imitate(modeltest.Quirks{MaxRequestBytes: 10_000})
		if f.ask(history(100)...); f.last().Last().Text != "the last question" || len(f.Rejections()) == 0 {
			t.Errorf("%+v", f.last().Last())
		}
	})
}

func TestImagesReachTheModel(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.alwaysAnswer()
		messages := history(1)[:3]
		messages[0].Images = []model.Image{
			{MediaType: "image/jpeg", Data: png.Data}, // mislabelled
			{MediaType: "image/heic", Data: []byte("unknown")},
			{MediaType: "image/png", Data: append(bytes.Clone(png.Data), make([]byte, 4<<20)...)},
		}
		messages[2].Images = []model.Image{png}
		f.ask(messages...)
		for _, m := range []modeltest.Message{f.last().Messages[0], f.last().Last()} {
			if len(m.Images) != 1 || m.Images[0].MediaType != "image/png" || !bytes.Equal(m.Images[0].Data, png.Data) {
				t.Errorf("%q has %d images", m.Text, len(m.Images))
			}
		}
		if text := f.last().Messages[0].Text; !strings.Contains(text, "left out") {
			t.Errorf("no note about the omitted images: %q", text)
		}
	})
}

func TestImagesAreGivenUpOnlyForAModelThatCannotSee(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.alwaysAnswer()
		photo := model.Message{Role: model.RoleUser, Images: []model.Image{png}}
		f.Play(modeltest.Fail(429, "Rate limit reached on input images per minute"), modeltest.Fail(503, "No provisioned capacity"))
		if f.ask(photo); len(f.last().Last().Images) != 1 {
			t.Error("a busy server cost the image")
		}
		f.Imitate(modeltest.Quirks{NoImages: true})
		if f.ask(photo); !strings.Contains(f.last().Last().Text, "left out") {
			t.Errorf("%+v", f.last().Last())
		}
	})
}

func TestAnyTranscriptIsAcceptedAndFits(t *testing.T) {
	text := rapid.SampledFrom([]string{"", " \n", "words", "\xff\x00", strings.Repeat(`"long" 世界 `, 3000)})
	id := rapid.SampledFrom([]string{"", "a", "b", "call_1", "not:portable", strings.Repeat("x", 50)})
	call := rapid.Custom(func(t *rapid.T) model.Call {
		return model.Call{
			ID: id.Draw(t, "id"), Name: rapid.SampledFrom([]string{"read", "", "no such.tool"}).Draw(t, "name"),
			Arguments: rapid.OneOf(text, rapid.SampledFrom([]string{"{}", "null", "[1]", `{"a":`})).Draw(t, "arguments"),
		}
	})
	message := rapid.Custom(func(t *rapid.T) model.Message {
		return model.Message{
			Role: rapid.SampledFrom([]model.Role{model.RoleUser, model.RoleAssistant, model.RoleTool}).Draw(t, "role"),
			Text: text.Draw(t, "text"), Calls: rapid.SliceOfN(call, 0, 3).Draw(t, "calls"), CallID: id.Draw(t, "answers"),
			Images: rapid.SliceOfN(rapid.Just(png), 0, 2).Draw(t, "images"), IsError: rapid.Bool().Draw(t, "failed"),
		}
	})
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.alwaysAnswer()
		f.ExpectRejections()
		capacity := f.limitContext()
		rapid.Check(t, func(t *rapid.T) {
			request := model.Request{Messages: rapid.SliceOfN(message, 0, 12).Draw(t, "messages"), Tools: tools[:rapid.IntRange(0, 2).Draw(t, "tools")]}
			before, _ := json.Marshal(request)
			if _, err := f.client.Complete(t.Context(), request, model.Stream{}); err != nil {
				t.Fatalf("%#v", err)
			}
			if after, _ := json.Marshal(request); !bytes.Equal(before, after) {
				t.Fatal("the request was changed")
			}
			if size := textBytes(f.last()); size > capacity {
				t.Fatalf("%d bytes", size)
			}
		})
		if rejected := f.Rejections(); len(rejected) > 0 {
			t.Error(rejected)
		}
	})
}

package model

import (
	"fmt"
	"net/http"
	"slices"
)

// These keep a request within Anthropic's limits, the strictest, once the images are in base64.
const (
	MaxImages          = 20
	maxImageBytes      = 5 << 20 / 4 * 3
	MaxTotalImageBytes = 15 << 20
)

const imageOmitted = "[An image was left out: the model cannot take its type or size, or there was no room for it.]"

var imageTypes = []string{"image/jpeg", "image/png", "image/gif", "image/webp"}

func imageAdvice(refused bool) string {
	if refused {
		return "The model refused them; choose one that takes pictures."
	}
	return fmt.Sprintf("A request holds up to %d JPEG, PNG, GIF or WebP pictures, of %.2f MiB each and %d MiB together.",
		MaxImages, float64(maxImageBytes)/(1<<20), MaxTotalImageBytes>>20)
}

// limitImages keeps the newest images that a model accepts, and leaves a note for the others. When a limit is passed,
// older messages' images go until half of it is free, so that the next image does not change an earlier message again.
// The type is read from the data, since chats mislabel files.
func limitImages(entries []entry, allowed bool) {
	type place struct {
		entry   *entry
		message *Message
	}
	var kept []place // one for each image, oldest first
	size, noted := 0, map[*Message]bool{}
	note := func(at place) {
		if !noted[at.message] {
			at.message.Text, at.entry.lostImages, noted[at.message] = paragraphs(at.message.Text, imageOmitted), true, true
		}
	}
	over := func(divisor int) bool { return len(kept) > MaxImages/divisor || size > MaxTotalImageBytes/divisor }
	add := func(at place) {
		given := at.message.Images
		at.message.Images = nil
		for _, image := range given {
			image.MediaType = http.DetectContentType(image.Data)
			if !allowed || !slices.Contains(imageTypes, image.MediaType) || len(image.Data) > maxImageBytes {
				note(at)
				continue
			}
			at.message.Images, kept, size = append(at.message.Images, image), append(kept, at), size+len(image.Data)
		}
		for full := over(1); over(1) || full && over(2) && kept[0] != at; kept = kept[1:] {
			oldest := kept[0].message
			size, oldest.Images = size-len(oldest.Images[0].Data), oldest.Images[1:]
			note(kept[0])
		}
	}
	for i := range entries {
		e := &entries[i]
		add(place{e, &e.Message})
		for j := range e.results {
			add(place{e, &e.results[j]})
		}
	}
}

func (e entry) hasImages() bool {
	return len(e.Images) > 0 || slices.ContainsFunc(e.results, func(m Message) bool { return len(m.Images) > 0 })
}

func (p prompt) hasImages() bool { return slices.ContainsFunc(p.entries, entry.hasImages) }

package agent

import (
	"bytes"
	"context"
	"errors"
	"image"
	_ "image/gif" // These register their decoders.
	"image/jpeg"
	_ "image/png"
	"sync"

	_ "golang.org/x/image/bmp"
	"golang.org/x/image/draw"
	_ "golang.org/x/image/webp"
	"golang.org/x/sync/semaphore"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
)

const (
	// maxPictureFile and maxPixels are above what a phone's camera makes.
	maxPictureFile = 25 << 20
	maxPixels      = 64 << 20
	// A picture within these goes to the model as it is. Anthropic takes 8,000 pixels a side, and 5 MiB in base64.
	maxPlainBytes = 3 << 20
	maxPlainSide  = 8000
	// shrunkSide is about what the providers scale a picture to.
	shrunkSide = 2000
	// maxShrunkBytes bounds the shrunk pictures that a replica keeps in memory.
	maxShrunkBytes = 32 << 20
)

var errNoPicture = errors.New("it is not a PNG, JPEG, GIF, WebP or BMP file, or is damaged")

// shrinker makes large pictures small enough for a model. The same picture always gives the same bytes.
type shrinker struct {
	// one lets one picture be decoded at a time, since a small file can unpack to hundreds of megabytes.
	one *semaphore.Weighted

	mu   sync.Mutex
	kept map[fileID]model.Image
	size int
}

// fileID is an attachment of a received message.
type fileID struct {
	message int64
	index   int
}

func newShrinker() *shrinker {
	return &shrinker{one: semaphore.NewWeighted(1), kept: map[fileID]model.Image{}}
}

// picture returns a file as a model can take it. It fails with errNoPicture or errTooLarge.
func (s *shrinker) picture(ctx context.Context, id fileID, read func(context.Context) ([]byte, error)) (model.Image, error) {
	s.mu.Lock()
	shrunk, found := s.kept[id]
	s.mu.Unlock()
	if found {
		return shrunk, nil
	}
	data, err := read(ctx)
	if err != nil {
		return model.Image{}, err
	}
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	switch {
	case err != nil || min(config.Width, config.Height) < 1:
		return model.Image{}, errNoPicture
	case format != "bmp" && len(data) <= maxPlainBytes && max(config.Width, config.Height) <= maxPlainSide:
		return model.Image{MediaType: "image/" + format, Data: data}, nil
	case config.Width > maxPixels/config.Height:
		return model.Image{}, errTooLarge
	}
	if err := s.one.Acquire(ctx, 1); err != nil {
		return model.Image{}, err
	}
	defer s.one.Release(1)
	if shrunk, err = shrink(data); err == nil {
		s.keep(id, shrunk)
	}
	return shrunk, err
}

func (s *shrinker) keep(id fileID, shrunk model.Image) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.size += len(shrunk.Data); s.size > maxShrunkBytes {
		clear(s.kept)
		s.size = len(shrunk.Data)
	}
	s.kept[id] = shrunk
}

func shrink(data []byte) (model.Image, error) {
	whole, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return model.Image{}, errNoPicture
	}
	size := whole.Bounds().Size()
	longest := max(size.X, size.Y, shrunkSide)
	small := image.NewRGBA(image.Rect(0, 0, max(size.X*shrunkSide/longest, 1), max(size.Y*shrunkSide/longest, 1)))
	// JPEG has no transparency, and black text on none would vanish.
	draw.Draw(small, small.Bounds(), image.White, image.Point{}, draw.Src)
	draw.ApproxBiLinear.Scale(small, small.Bounds(), whole, whole.Bounds(), draw.Over, nil)
	var encoded bytes.Buffer
	err = jpeg.Encode(&encoded, small, &jpeg.Options{Quality: 80})
	return model.Image{MediaType: "image/jpeg", Data: encoded.Bytes()}, err
}

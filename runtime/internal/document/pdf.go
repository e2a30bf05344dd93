package document

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/klippa-app/go-pdfium"
	pdfiumerrors "github.com/klippa-app/go-pdfium/errors"
	"github.com/klippa-app/go-pdfium/references"
	"github.com/klippa-app/go-pdfium/requests"
	"github.com/klippa-app/go-pdfium/responses"
	"github.com/klippa-app/go-pdfium/webassembly"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
)

const wasmPageSize = 64 << 10

// startPDFium runs PDFium as WebAssembly, with no files and no network. It lasts as long as the process.
func startPDFium(j job) (pdfium.Pdfium, error) {
	// A memory is copied when it grows, so it may have less than half of the limit.
	config := wazero.NewRuntimeConfig().WithMemoryLimitPages(uint32(j.MaxMemory / 8 * 3 / wasmPageSize)).
		WithCoreFeatures(api.CoreFeaturesV2 | experimental.CoreFeaturesExceptionHandling)
	// Without its cache the engine only starts more slowly.
	if cache, err := wazero.NewCompilationCacheWithDir(j.CacheDir); err == nil {
		config = config.WithCompilationCache(cache)
	}
	pool, err := webassembly.Init(webassembly.Config{
		MaxTotal: 1, RuntimeConfig: config, Stdout: io.Discard, Stderr: io.Discard,
		FSConfig: wazero.NewFSConfig(), // The default would mount the whole disk.
	})
	if err != nil {
		return nil, err
	}
	return pool.GetInstance(time.Minute)
}

func pdfText(out *bufio.Writer, data []byte, j job) error {
	engine, err := startPDFium(j)
	if err != nil {
		return err
	}
	opened, err := engine.OpenDocument(&requests.OpenDocument{File: &data})
	if errors.Is(err, pdfiumerrors.ErrPassword) || errors.Is(err, pdfiumerrors.ErrSecurity) {
		return refusal("it is an encrypted PDF; it can be read once it is saved without a password")
	} else if err != nil {
		return errDamaged
	}
	count, err := engine.FPDF_GetPageCount(&requests.FPDF_GetPageCount{Document: opened.Document})
	if err != nil {
		return errDamaged
	}
	// Pages without text are written only once a later one has some, so that a scan is refused as a whole.
	var pending strings.Builder
	hasText := false
	for index := range count.PageCount {
		text, err := pdfPage{engine, opened.Document, index}.text()
		if err != nil {
			return refusal(fmt.Sprintf("page %d is damaged, or takes too much memory", index+1))
		}
		if text == "" {
			text = "[This page has no text. It may be a scan or a picture.]"
		} else {
			hasText = true
		}
		fmt.Fprintf(&pending, "[Page %d of %d]\n%s\n\n", index+1, count.PageCount, text)
		if hasText {
			fmt.Fprint(out, pending.String())
			pending.Reset()
			// What is written survives a later page that never ends.
			if err := out.Flush(); err != nil {
				return err
			}
		}
	}
	if !hasText {
		return refusal("this PDF has no text; it is probably a scan, whose pages are pictures")
	}
	return nil
}

type pdfPage struct {
	engine   pdfium.Pdfium
	document references.FPDF_DOCUMENT
	index    int
}

// open calls use with the page loaded.
func (p pdfPage) open(use func(requests.Page) error) error {
	loaded, err := p.engine.FPDF_LoadPage(&requests.FPDF_LoadPage{Document: p.document, Index: p.index})
	if err != nil {
		return err
	}
	if err := use(requests.Page{ByReference: &loaded.Page}); err != nil {
		return err
	}
	_, err = p.engine.FPDF_ClosePage(&requests.FPDF_ClosePage{Page: loaded.Page})
	return err
}

// PDFium marks a hyphen at the end of a line with one of the two odd characters, in place of the line break.
var pdfMarks = strings.NewReplacer("\r\n", "\n", "\x02", "-\n", "\ufffe", "-\n")

func (p pdfPage) text() (text string, err error) {
	// What was typed into a form is not part of the page until it is flattened, and the page is loaded again.
	flattened := false
	if err := p.open(func(page requests.Page) error {
		result, err := p.engine.FPDFPage_Flatten(&requests.FPDFPage_Flatten{Page: page})
		if flattened = err == nil && result.Result == responses.FPDFPage_FlattenResultSuccess; !flattened {
			text, err = p.read(page)
		}
		return err
	}); err != nil || !flattened {
		return text, err
	}
	err = p.open(func(page requests.Page) (err error) {
		text, err = p.read(page)
		return err
	})
	return text, err
}

// read returns a loaded page's text. A letter for which the font names no character becomes U+FFFD, where PDFium would guess.
func (p pdfPage) read(page requests.Page) (string, error) {
	loaded, err := p.engine.FPDFText_LoadPage(&requests.FPDFText_LoadPage{Page: page})
	if err != nil {
		return "", err
	}
	count, err := p.engine.FPDFText_CountChars(&requests.FPDFText_CountChars{TextPage: loaded.TextPage})
	if err != nil {
		return "", err
	}
	var units []uint16
	unknown := 0
	for index := range count.Count {
		letter, err := p.engine.FPDFText_GetUnicode(&requests.FPDFText_GetUnicode{TextPage: loaded.TextPage, Index: index})
		if err != nil {
			return "", err
		}
		mapping, err := p.engine.FPDFText_HasUnicodeMapError(&requests.FPDFText_HasUnicodeMapError{TextPage: loaded.TextPage, Index: index})
		switch {
		case err != nil:
			return "", err
		case mapping.HasUnicodeMapError:
			units = append(units, 0xfffd)
			unknown++
		case letter.Unicode > 0xffff:
			units = utf16.AppendRune(units, rune(letter.Unicode))
		case letter.Unicode != 0:
			// Half of a surrogate pair counts as a letter.
			units = append(units, uint16(letter.Unicode))
		}
	}
	text := strings.TrimSpace(pdfMarks.Replace(string(utf16.Decode(units))))
	if unknown > 0 {
		text += fmt.Sprintf("\n[The fonts of this page do not say which characters %d of its signs are. Each is shown as \ufffd.]", unknown)
	}
	_, err = p.engine.FPDFText_ClosePage(&requests.FPDFText_ClosePage{TextPage: loaded.TextPage})
	return text, err
}

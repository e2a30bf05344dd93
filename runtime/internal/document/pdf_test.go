package document

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/document/documenttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const (
	newPage   = `<div style="break-after: page"></div>`
	picture   = `<div style="width: 9em; height: 9em; border: 1em solid"></div>`
	helvetica = `/Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >>`
	hello     = `BT /F 12 Tf 20 100 Td (Hello) Tj ET`
)

// onePage returns the objects of a PDF whose page has the keys. Its content is the first of the further objects, which is number 4.
func onePage(keys string, more ...string) []string {
	return append([]string{`<< /Type /Catalog /Pages 2 0 R >>`, `<< /Type /Pages /Count 1 /Kids [3 0 R] >>`,
		`<< /Type /Page /Parent 2 0 R /MediaBox [0 0 200 200] /Contents 4 0 R ` + keys + ` >>`}, more...)
}

func TestAPrintedPDFIsReadWithItsPageNumbers(t *testing.T) {
	printed := documenttest.Print(t, `<h1>Grüße aus Łódź</h1><p>Привет, <a href="https://example.com">office</a> – 12,50 €</p>
		<table><tr><td>apples<td>7<tr><td>ripe pears<td>35</table>`+newPage+picture+newPage+`<p>The end`)
	wantText(t, textOf(t, "no extension", printed), "[Page 1 of 3]\nGrüße aus Łódź\nПривет, office – 12,50 €\napples 7\nripe pears 35\n\n"+
		"[Page 2 of 3]\n[This page has no text. It may be a scan or a picture.]\n\n[Page 3 of 3]\nThe end\n\n")
}

type countedContent struct {
	io.ReaderAt
	bytes *atomic.Int64
}

func (c countedContent) ReadAt(p []byte, offset int64) (int, error) {
	n, err := c.ReaderAt.ReadAt(p, offset)
	c.bytes.Add(int64(n))
	return n, err
}

func TestALongPDFIsConvertedOnceForAllOfItsPages(t *testing.T) {
	var html, want string
	for n := 1; n <= 40; n++ {
		html += fmt.Sprintf(`<p style="break-before: page">Überschrift %d`, n)
		want += fmt.Sprintf("[Page %d of 40]\nÜberschrift %[1]d\n\n", n)
	}
	var read atomic.Int64
	file := FromBytes("long.pdf", documenttest.Print(t, html))
	file.Content, file.Version = countedContent{file.Content, &read}, "1"
	wantText(t, testenv.Must(readAll(t.Context(), newReader(), file, 100))(t), want)
	if pages := int64(len(want)/100 + 1); read.Load() > file.Size+(pages+1)*1024 {
		t.Errorf("%d pages read %d bytes of a file of %d", pages, read.Load(), file.Size)
	}
}

func TestWhatWasTypedIntoAFormIsRead(t *testing.T) {
	form := documenttest.PDF("", onePage(`/Resources << `+helvetica+` >> /Annots [5 0 R]`, documenttest.Stream("", hello),
		`<< /Type /Annot /Subtype /Widget /FT /Tx /T (name) /V (Ann) /F 4 /Rect [20 20 120 40] /AP << /N 6 0 R >> >>`,
		documenttest.Stream(`/Subtype /Form /BBox [0 0 100 20] /Resources << `+helvetica+` >>`, `BT /F 12 Tf 2 5 Td (Ann) Tj ET`))...)
	wantText(t, textOf(t, "form.pdf", form), "[Page 1 of 1]\nHello\nAnn\n\n")
}

func TestLettersThatAFontDoesNotNameAreNotGuessed(t *testing.T) {
	printed := documenttest.Print(t, `<p>Привет`)
	unnamed := bytes.ReplaceAll(printed, []byte("/ToUnicode"), []byte("/NoUnicode"))
	if text := textOf(t, "odd.pdf", unnamed); !strings.Contains(text, strings.Repeat("\ufffd", 6)) || !strings.Contains(text, "6 of its signs") {
		t.Errorf("the text is %q", text)
	}
}

func TestAPDFWithoutReadableTextSaysWhy(t *testing.T) {
	plain, hash := onePage(`/Resources << `+helvetica+` >>`, documenttest.Stream("", hello)), "<"+strings.Repeat("ab", 32)+">"
	r := newReader()
	for words, data := range map[string][]byte{
		"probably a scan": documenttest.Print(t, picture+newPage+picture),
		"encrypted":       documenttest.PDF(`/ID [<01> <01>] /Encrypt << /Filter /Standard /V 2 /R 3 /Length 128 /P -4 /O `+hash+` /U `+hash+` >>`, plain...),
		"damaged":         documenttest.PDF("", plain...)[:40],
	} {
		wantRefusal(t, r, FromBytes("a.pdf", data), codeUnreadable, words)
	}
}

func TestAPDFThatUnpacksToGigabytesIsRefused(t *testing.T) {
	pack := func(content io.Reader) *bytes.Buffer {
		var packed bytes.Buffer
		packer := testenv.Must(zlib.NewWriterLevel(&packed, zlib.BestSpeed))(t)
		testenv.Must(io.Copy(packer, content))(t)
		testenv.Check(t, packer.Close())
		return &packed
	}
	spaces, parts := strings.Repeat(" ", 1<<20), []io.Reader{strings.NewReader(hello)}
	for range 1024 {
		parts = append(parts, strings.NewReader(spaces))
	}
	bomb := documenttest.PDF("", onePage(`/Resources << `+helvetica+` >>`,
		documenttest.Stream(`/Filter [/FlateDecode /FlateDecode]`, pack(pack(io.MultiReader(parts...))).String()))...)
	wantRefusal(t, newReader(), FromBytes("bomb.pdf", bomb), codeUnreadable, "memory")
}

func TestAConversionThatDoesNotEndIsStoppedAndNotRepeated(t *testing.T) {
	// Each form draws the next one a thousand times, and the last one takes no memory.
	objects := onePage(`/Resources << /XObject << /X 5 0 R >> >>`, documenttest.Stream("", "/X Do"))
	for next := 6; next < 9; next++ {
		objects = append(objects, documenttest.Stream(fmt.Sprintf(`/Subtype /Form /BBox [0 0 1 1] /Resources << /XObject << /X %d 0 R >> >>`, next), strings.Repeat("/X Do ", 1000)))
	}
	file := FromBytes("endless.pdf", documenttest.PDF("", append(objects, documenttest.Stream(`/Subtype /Form /BBox [0 0 1 1]`, strings.Repeat("q Q ", 100_000)))...))
	file.Version = "1"
	r := newReader()
	r.maxTime = 2 * time.Second
	wantRefusal(t, r, file, codeUnreadable, "more than 2 seconds")
	r.config.Command = []string{"/no such program"}
	wantRefusal(t, r, file, codeUnreadable, "more than 2 seconds")
}

func TestACrashOfTheConverterIsARefusal(t *testing.T) {
	r := NewReader(Config{Command: []string{"/bin/sh", "-c", "exit 2"}})
	wantRefusal(t, r, FromBytes("a.pdf", []byte("%PDF-1.7")), codeUnreadable, "crashed")
}

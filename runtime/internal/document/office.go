package document

import (
	"archive/zip"
	"bufio"
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
)

// An Office file is a zip archive of XML parts, which refer to each other through relationships (ECMA-376).
type officeFile struct{ *zip.Reader }

func officeText(out *bufio.Writer, data []byte) error {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return errDamaged
	}
	file := officeFile{archive}
	main := file.related("", "officeDocument")
	if len(main) == 0 {
		return refusal("it is a zip archive, and not a .docx, .xlsx or .pptx file")
	}
	switch part := main[0].Target; path.Dir(part) {
	case "word":
		err = file.writeDocument(out, part)
	case "ppt":
		err = file.writeSlides(out, part)
	case "xl":
		err = file.writeSheets(out, part)
	default:
		err = refusal("it is not a .docx, .xlsx or .pptx file")
	}
	if _, refused := errors.AsType[refusal](err); err != nil && !refused {
		return errDamaged
	}
	return err
}

// decode reads a whole part into a struct.
func (f officeFile) decode(part string, into any) error {
	content, err := f.Open(part)
	if err != nil {
		return err
	}
	defer content.Close()
	return xml.NewDecoder(content).Decode(into)
}

// walk calls visit for each token of a part. visit may consume an element through the decoder.
func (f officeFile) walk(part string, visit func(*xml.Decoder, xml.Token) error) error {
	content, err := f.Open(part)
	if err != nil {
		return err
	}
	defer content.Close()
	for decoder := xml.NewDecoder(content); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if err := visit(decoder, token); err != nil {
			return err
		}
	}
}

type relationship struct {
	ID     string `xml:"Id,attr"`
	Type   string `xml:"Type,attr"`
	Target string `xml:"Target,attr"`
}

// related returns the parts of one kind that a part refers to, each with its full path. The part "" is the file itself.
func (f officeFile) related(part, kind string) (found []relationship) {
	var all struct {
		List []relationship `xml:"Relationship"`
	}
	folder, name := path.Split(part)
	_ = f.decode(folder+"_rels/"+name+".rels", &all) // A part need not refer to any.
	for _, r := range all.List {
		if path.Base(r.Type) != kind {
			continue
		}
		if !path.IsAbs(r.Target) {
			r.Target = path.Join(folder, r.Target)
		}
		r.Target = strings.TrimPrefix(r.Target, "/")
		found = append(found, r)
	}
	return found
}

// listed is an entry in the list of a file's slides or sheets.
type listed struct {
	Name       string     `xml:"name,attr"`
	Attributes []xml.Attr `xml:",any,attr"`
}

// among returns the entry's part. Its r:id is told from its own id by having a namespace, of which there are two.
func (l listed) among(parts []relationship) (part string, found bool) {
	for _, attribute := range l.Attributes {
		if attribute.Name.Local == "id" && attribute.Name.Space != "" {
			if index := slices.IndexFunc(parts, func(r relationship) bool { return r.ID == attribute.Value }); index >= 0 {
				return parts[index].Target, true
			}
		}
	}
	return "", false
}

func (f officeFile) writeDocument(out *bufio.Writer, part string) error {
	body, err := f.prose(part)
	fmt.Fprint(out, body)
	if err != nil {
		return err
	}
	hasText := body != ""
	for _, kind := range []string{"header", "footer", "footnotes", "endnotes", "comments"} {
		for _, extra := range f.related(part, kind) {
			if text, err := f.prose(extra.Target); err != nil {
				return err
			} else if text != "" {
				hasText = true
				fmt.Fprintf(out, "\n[The document's %s]\n%s", kind, text)
			}
		}
	}
	if !hasText {
		return refusal("this document has no text; it may hold only pictures")
	}
	return nil
}

func (f officeFile) writeSlides(out *bufio.Writer, part string) error {
	var presentation struct {
		Slides []listed `xml:"sldIdLst>sldId"`
	}
	if err := f.decode(part, &presentation); err != nil {
		return err
	}
	parts := f.related(part, "slide")
	for index, slide := range presentation.Slides {
		part, found := slide.among(parts)
		if !found {
			return errDamaged
		}
		text, err := f.prose(part)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "[Slide %d of %d]\n%s", index+1, len(presentation.Slides), text)
		for _, notes := range f.related(part, "notesSlide") {
			if text, err = f.prose(notes.Target); err != nil {
				return err
			} else if text != "" {
				fmt.Fprintf(out, "[Speaker's notes]\n%s", text)
			}
		}
		fmt.Fprintln(out)
	}
	return nil
}

// prose returns the text of a part of a document or a slide, which name their elements alike. A table's row is one line.
func (f officeFile) prose(part string) (string, error) {
	var text []byte
	openCells := 0
	endLine := func() {
		if openCells > 0 {
			text = append(text, ' ')
		} else {
			text = append(text, '\n')
		}
	}
	err := f.walk(part, func(decoder *xml.Decoder, token xml.Token) error {
		switch element := token.(type) {
		case xml.StartElement:
			switch element.Name.Local {
			case "t":
				var run string
				err := decoder.DecodeElement(&run, &element)
				text = append(text, run...)
				return err
			// Properties hold tab stops, and the others hold text that was removed or is there twice.
			case "pPr", "lstStyle", "del", "moveFrom", "Fallback":
				return decoder.Skip()
			case "tab":
				text = append(text, '\t')
			case "noBreakHyphen":
				text = append(text, '-')
			case "br", "cr":
				endLine()
			case "tc":
				openCells++
			}
		case xml.EndElement:
			switch element.Name.Local {
			case "p":
				endLine()
			case "tc":
				openCells--
				text = append(bytes.TrimRight(text, " "), '\t')
			case "tr":
				text = bytes.TrimSuffix(text, []byte("\t"))
				endLine()
			}
		}
		if len(text) > maxText {
			return errTooMuchText
		}
		return nil
	})
	if len(bytes.TrimSpace(text)) == 0 {
		return "", err
	}
	return string(text), err
}

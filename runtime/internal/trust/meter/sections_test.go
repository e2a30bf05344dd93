package meter

import (
	"strings"
	"testing"
)

func TestSectionsSplitsAModule(t *testing.T) {
	const types, custom = "\x01\x01\x00", "\x00\x07\x04noteab"
	sections, err := Sections([]byte(header + types + custom))
	if err != nil || len(sections) != 2 {
		t.Fatalf("got %v, %v", sections, err)
	}
	if s := sections[0]; s.ID != 1 || s.Name != "" || string(s.Body) != "\x00" || string(s.Raw) != types {
		t.Errorf("type section: %+v", s)
	}
	if s := sections[1]; s.ID != 0 || s.Name != "note" || string(s.Body) != "ab" || string(s.Raw) != custom {
		t.Errorf("custom section: %+v", s)
	}
}

func TestSectionsNamesWhatAFileIs(t *testing.T) {
	for _, c := range []struct{ file, want string }{
		{"", "empty"},
		{"\ufeff\n(module)", "text format"},
		{";; hello\n(module)", "text format"},
		{"PK\x03\x04....", "zip"},
		{"\x1f\x8b\x08", "gzip"},
		{"\x7fELF\x02", "ELF"},
		{"<!doctype html>", "HTML"},
		{"package main", "text file"},
		{"\xff\xd8\xff", "not a WebAssembly module"},
		{"\x00asm\x0d\x00\x01\x00", "component"},
		{"\x00asm\x02\x00\x00\x00", "version 2"},
		{"\x00as", "truncated"},
		{header + "\x01", "truncated"},
		{header + "\x01\x05\x00", "truncated"},
		{header + "\x00\x01\x09", "damaged"},
		{header + "\x01\xff\xff\xff\xff\xff\x00", "damaged"},
		{header + strings.Repeat("\x00\x01\x00", 1001), "more than 1000 sections"},
	} {
		if _, err := Sections([]byte(c.file)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q: got %v, want %q", c.file, err, c.want)
		}
	}
}

package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/document"
)

// ReadText returns a page of a plain text file.
func ReadText(root *os.Root, name string, offset, limit int64) (document.Page, error) {
	return ReadDocument(root, name, func(file document.File) (document.Page, error) { return document.Plain(file, offset, limit) })
}

// ReadDocument opens a file, and returns what read makes of it.
func ReadDocument(root *os.Root, name string, read func(document.File) (document.Page, error)) (document.Page, error) {
	file, size, err := Open(root, name)
	if err != nil {
		return document.Page{}, err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return document.Page{}, fileFault(name, err)
	}
	// Unlike the time of modification, no command can set the time of change.
	version := fmt.Sprint("workspace ", stat.Dev, stat.Ino, stat.Size, stat.Ctim)
	page, err := read(document.File{Name: name, Size: size, Content: file, Version: version})
	if failure, ok := errors.AsType[*fs.PathError](err); ok && failure.Path == file.Name() {
		return page, fileFault(name, err)
	} else if problem, ok := errors.AsType[*fault.Error](err); ok && problem.Field == "" {
		return page, problem.At("path")
	}
	return page, err
}

package workspace

import (
	"errors"
	"io/fs"
	"os"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/document"
)

// ReadText returns a page of a plain text file.
func ReadText(root *os.Root, name string, offset, limit int64) (document.Page, error) {
	file, size, err := Open(root, name)
	if err != nil {
		return document.Page{}, err
	}
	defer file.Close()
	page, err := document.Plain(document.File{Name: name, Size: size, Content: file}, offset, limit)
	return page, readFault(name, err)
}

// readFault keeps the host's own paths out of an error from reading a file.
func readFault(name string, err error) error {
	if _, failed := errors.AsType[*fs.PathError](err); failed {
		return fileFault(name, err)
	} else if problem, ok := errors.AsType[*fault.Error](err); ok && problem.Field == "" {
		return problem.At("path")
	}
	return err
}

package workspace

import (
	"io/fs"
	"path/filepath"
)

// Listing is the subfolders of a folder inside the allowed root.
type Listing struct {
	Path string `json:"path"`
	// Parent is empty at the allowed root.
	Parent    string   `json:"parent"`
	Folders   []string `json:"folders"`
	Truncated bool     `json:"truncated"`
}

// List browses the allowed root. An empty path is the root itself.
func (f *Folders) List(path string) (list Listing, err error) {
	if list.Path = f.paths.Allowed; path != "" {
		if list.Path, err = f.resolve(path); err != nil {
			return list, err
		}
	}
	hidden := func(path string) bool {
		return f.private(path) && !within(f.paths.Root, path) && (path == f.paths.Data || !within(f.paths.Data, path))
	}
	if hidden(list.Path) {
		return list, refuse("that folder is part of the host's own files")
	}
	root, err := f.descend(f.paths.Allowed, list.Path, false)
	if err != nil {
		return list, err
	}
	defer root.Close()
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return list, refuse("the host may not read %s", list.Path)
	}
	if list.Folders = []string{}; list.Path != f.paths.Allowed {
		list.Parent = filepath.Dir(list.Path)
	}
	for _, entry := range entries {
		if child := filepath.Join(list.Path, entry.Name()); entry.IsDir() && !hidden(child) {
			list.Folders = append(list.Folders, child)
		}
	}
	list.Truncated, list.Folders = len(list.Folders) > maxListed, list.Folders[:min(len(list.Folders), maxListed)]
	return list, nil
}

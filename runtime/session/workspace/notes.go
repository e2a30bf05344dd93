package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// The notes are the files of a workspace that go into the engine's prompt at each turn.
const (
	InstructionsFile = "INSTRUCTIONS.md"
	MemoryFile       = "MEMORY.md"
	// maxNote is how many bytes of each note, as UTF-8, go into the prompt.
	maxNote = 32 << 10
	// maxShown is how much of a note a person is shown, so that one that has outgrown maxNote can be shortened.
	maxShown = 128 << 10
)

var noteFiles = []string{InstructionsFile, MemoryFile}

// Notes are a chat's instructions and memory.
type Notes struct {
	Instructions string `json:"instructions"`
	Memory       string `json:"memory"`
	// Folder is the workspace that has them. An edit may leave it out.
	Folder string `json:"folder,omitempty"`
	// Revision is a hash of the folder and both texts, so it also changes when a shell edits a file.
	Revision string `json:"revision"`
	// TooLong names the files that are longer than maxNote.
	TooLong []string `json:"too_long,omitempty"`
	// CutFiles names those that are longer than maxShown, of which this has only the start. Cut is true if there is one.
	CutFiles []string `json:"cut_files,omitempty"`
	Cut      bool     `json:"cut,omitempty"`
}

func tooLong(name string) *fault.Error {
	return fault.New(fault.TooLarge, "too_large", "%s may have at most %d KiB; shorten it, or move details to other files of the workspace", name, maxNote>>10)
}

func checkNote(name, text string) error {
	if len(text) > maxNote {
		return tooLong(name)
	}
	return checkText(name, text)
}

func checkText(name, text string) error {
	if strings.ContainsRune(text, 0) {
		return fault.New(fault.Invalid, "unsupported", "%s must be text, with no NUL character", name)
	}
	return nil
}

// readNote returns the start of a note, and whether there is more. A note that does not exist is empty.
func readNote(root *os.Root, name string, limit int) (note string, cut bool, err error) {
	// UTF-16 takes up to twice the bytes.
	text, err := ReadText(root, name, 0, 2*int64(limit))
	if fault.Code(err) == codeNoFile {
		if info, err := root.Lstat(name); err == nil && info.Mode()&os.ModeSymlink != 0 {
			return "", false, fault.New(fault.Invalid, "invalid_path", "%s is a link to a file that does not exist; restore that file, or remove the link", name)
		}
		return "", false, nil
	}
	// The second argument drops a character that the cut has split.
	note = strings.ToValidUTF8(text.Content[:min(len(text.Content), limit)], "")
	return note, text.Next != 0 || len(text.Content) > limit, fault.Locate(err, "")
}

// folderOf returns the path of a chat's workspace.
func (f *Folders) folderOf(chat session.Chat) string {
	return cmp.Or(chat.Workdir, f.Default(chat.Owner))
}

// checkFolder refuses a text that was written for another workspace. opened may be empty.
func (f *Folders) checkFolder(chat session.Chat, opened string) error {
	if opened == "" || opened == f.folderOf(chat) {
		return nil
	}
	return fault.New(fault.Conflict, "folder_changed", "not saved: this text was written for %.200q, and the chat has been given another folder since", opened)
}

// ReadNotes returns a workspace's notes for a person to read and edit, with saved secrets masked.
func (f *Folders) ReadNotes(chat session.Chat, root *os.Root, secrets *guard.Guard) (Notes, error) {
	notes := Notes{Folder: f.folderOf(chat)}
	for i, into := range []*string{&notes.Instructions, &notes.Memory} {
		text, cut, err := readNote(root, noteFiles[i], maxShown)
		if err != nil {
			return Notes{}, err
		}
		if len(text) > maxNote {
			notes.TooLong = append(notes.TooLong, noteFiles[i])
		}
		if *into = secrets.RedactString(text); cut {
			*into = strings.ToValidUTF8(string(secrets.RedactStart([]byte(text), maxShown, true)), "")
			notes.CutFiles, notes.Cut = append(notes.CutFiles, noteFiles[i]), true
		}
	}
	notes.Revision = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q%q%q", notes.Folder, notes.Instructions, notes.Memory)))
	return notes, nil
}

// Notes returns a workspace's notes for a turn. It fails unless the turn would get all of its instructions.
func (f *Folders) Notes(ctx context.Context, tx *sqlx.Tx, owner session.Owner, workdir string) (Notes, error) {
	root, err := f.open(ctx, tx, owner, workdir)
	if err != nil {
		return Notes{}, err
	}
	defer root.Close()
	notes, expected, err := checkedNotes(ctx, tx, root, owner, workdir)
	if err == nil && !expected && owner.OnPlatform() {
		err = rememberInstructions(ctx, tx, owner.ChatID, workdir, notes.Instructions)
	}
	return notes, err
}

func notesForTurn(root *os.Root) (notes Notes, err error) {
	if notes.Instructions, notes.Cut, err = readNote(root, InstructionsFile, maxNote); err != nil {
		return Notes{}, err
	} else if notes.Cut {
		return Notes{}, tooLong(InstructionsFile)
	}
	notes.Memory, notes.Cut, err = readNote(root, MemoryFile, maxShown)
	return notes, err
}

// MemoryForModel returns the part of a turn's memory that goes into the prompt. It masks before it cuts, so that no start of a secret is left.
func (n Notes) MemoryForModel(secrets *guard.Guard) string {
	if len(n.Memory) <= maxNote {
		return secrets.RedactString(n.Memory)
	}
	return strings.ToValidUTF8(string(secrets.RedactStart([]byte(n.Memory), maxNote, n.Cut)), "") +
		fmt.Sprintf("\n\n[Cut here: %s goes on beyond %d KiB. Read the rest with read_file before you rely on it or rewrite it.]", MemoryFile, maxNote>>10)
}

// SaveNotes writes the notes that the edit changes. It fails if the folder or either file has changed since the edit's revision.
// The caller must serialize calls for one workspace.
func (f *Folders) SaveNotes(ctx context.Context, tx *sqlx.Tx, chat session.Chat, root *os.Root, edit Notes, secrets *guard.Guard) (Notes, error) {
	if err := f.checkFolder(chat, edit.Folder); err != nil {
		return Notes{}, err
	}
	before, err := f.ReadNotes(chat, root, secrets)
	switch {
	case err != nil:
		return Notes{}, err
	case before.Revision != edit.Revision:
		return Notes{}, settings.ErrStale
	}
	changed := map[string]string{}
	if edit.Instructions != before.Instructions {
		changed[InstructionsFile] = edit.Instructions
	}
	if edit.Memory != before.Memory {
		changed[MemoryFile] = edit.Memory
	}
	// Both are checked before either is written, so that a refusal saves nothing.
	var bytes int64
	for name, text := range changed {
		if err := before.checkEdit(name, text); err != nil {
			return Notes{}, err
		}
		if stored, _, _ := readNote(root, name, maxShown); secrets.RedactString(stored) != stored && strings.Contains(text, guard.Placeholder) {
			return Notes{}, fault.New(fault.Conflict, "conflict",
				"%s holds a saved secret, which is shown as %s; saving would write that over it. Delete the mark to drop the secret, or edit the file in the workspace", name, guard.Placeholder)
		}
		bytes += growth(root, name, int64(len(text)))
	}
	if err := f.Reserve(ctx, root, bytes); err != nil {
		return Notes{}, err
	}
	if text, edited := changed[InstructionsFile]; edited && blank(text) {
		if err := forgetInFolder(ctx, tx, chat); err != nil {
			return Notes{}, err
		}
	}
	for name, text := range changed {
		if err := f.replace(root, name, text); err != nil {
			return Notes{}, err
		}
	}
	return f.ReadNotes(chat, root, secrets)
}

// checkEdit lets a note that is too long already stay so, since it may take several edits to shorten it.
func (n Notes) checkEdit(name, text string) error {
	switch {
	case slices.Contains(n.CutFiles, name):
		return fault.New(fault.TooLarge, "too_large",
			"%s is longer than the %d KiB that are shown, so saving it would lose its end; shorten it in the workspace, or replace it", name, maxShown>>10)
	case slices.Contains(n.TooLong, name) && len(text) <= maxShown:
		return checkText(name, text)
	}
	return checkNote(name, text)
}

// Diagnosis says what is wrong with a chat's notes.
type Diagnosis struct {
	// Problem says why the workspace or its notes cannot be read, which holds a conversation's turns.
	Problem string `json:"problem,omitempty"`
	// BrokenNotes names the notes that cannot be read whole, and so can only be replaced.
	BrokenNotes []string `json:"broken_notes"`
	// MissingInstructions says that the problem is instructions that have disappeared.
	MissingInstructions bool `json:"missing_instructions,omitempty"`
}

// Diagnose finds out whether Notes would fail, and why.
func (f *Folders) Diagnose(ctx context.Context, owner session.Owner, workdir string) (Diagnosis, error) {
	d := Diagnosis{BrokenNotes: []string{}}
	root, err := f.Open(ctx, owner, workdir)
	if err == nil {
		defer root.Close()
		d.BrokenNotes = brokenNotes(root)
		_, _, err = checkedNotes(ctx, f.db, root, owner, workdir)
	}
	if fault.Code(err) != "" {
		d.Problem, d.MissingInstructions = err.Error(), fault.Code(err) == codeMissingInstructions
		return d, nil
	}
	return d, err
}

func brokenNotes(root *os.Root) []string {
	names := []string{}
	for _, name := range noteFiles {
		if _, cut, err := readNote(root, name, maxNote); cut || err != nil {
			names = append(names, name)
		}
	}
	return names
}

// Replacement is a new text for a note that cannot be read whole.
type Replacement struct {
	File string `json:"file"`
	Text string `json:"text"`
	// Folder, if given, is the workspace that the text was written for.
	Folder string `json:"folder,omitempty"`
}

// Replaced names the file that keeps a replaced note's bytes.
type Replaced struct {
	KeptAs string `json:"kept_as"`
}

// ReplaceNote gives a broken note a new text, and keeps the old file under another name. It works in a full workspace
// too, since no turn could run there to make room. The caller must serialize calls for one workspace.
func (f *Folders) ReplaceNote(ctx context.Context, tx *sqlx.Tx, chat session.Chat, root *os.Root, r Replacement) (Replaced, error) {
	if err := f.checkFolder(chat, r.Folder); err != nil {
		return Replaced{}, err
	} else if !slices.Contains(brokenNotes(root), r.File) {
		return Replaced{}, fault.New(fault.Conflict, "conflict", "%.80q is not a note that needs replacing; someone may have mended it, so read the notes again", r.File).At("file")
	} else if err := checkNote(r.File, r.Text); err != nil {
		return Replaced{}, fault.Locate(err, "text")
	}
	if r.File == InstructionsFile && blank(r.Text) {
		if err := forgetInFolder(ctx, tx, chat); err != nil {
			return Replaced{}, err
		}
	}
	// A link, unlike a rename, leaves no moment in which a waiting turn could start without the note.
	kept := r.File + ".replaced-" + strings.ToLower(rand.Text()[:6])
	if err := root.Link(r.File, kept); err != nil {
		return Replaced{}, fileFault(r.File, err)
	}
	return Replaced{kept}, f.replace(root, r.File, r.Text)
}

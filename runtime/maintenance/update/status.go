package update

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const (
	statusName = "update.json"
	lockName   = "update.lock"
)

// State is the stage that an update has reached.
type State string

// The states. All after Running are final.
const (
	None       State = "none" // there has been no update
	Running    State = "running"
	Updated    State = "updated"
	Refused    State = "refused"     // nothing was changed
	RolledBack State = "rolled_back" // the old binary is back
	Failed     State = "failed"      // an operator must step in
)

// Status describes the latest update. Its message is safe to show.
type Status struct {
	ID       string    `json:"id,omitempty"`
	State    State     `json:"state"`
	From     string    `json:"from,omitempty"`
	To       string    `json:"to,omitempty"`
	Message  string    `json:"message,omitempty"`
	Started  time.Time `json:"started,omitzero"`
	Finished time.Time `json:"finished,omitzero"`
}

// ErrBusy is returned by Start while another update runs.
var ErrBusy = fault.New(fault.Conflict, "busy", "An update is already running.")

// ReadStatus returns the status of the latest update. If its runner was killed, the state is Failed.
func ReadStatus(dataDir string) (Status, error) {
	status, err := readStatus(dataDir)
	if err != nil || status.State != Running {
		return status, err
	}
	lockFile, err := tryLock(dataDir, syscall.LOCK_SH)
	if errors.Is(err, ErrBusy) {
		return status, nil
	} else if err != nil {
		return status, err
	}
	defer lockFile.Close()
	// The runner may have finished since the first reading.
	if status, err = readStatus(dataDir); status.State == Running {
		status.State, status.Message = Failed, "The update was interrupted. Check which version is running, and try again."
	}
	return status, err
}

func readStatus(dataDir string) (status Status, err error) {
	encoded, err := os.ReadFile(filepath.Join(dataDir, statusName))
	if errors.Is(err, fs.ErrNotExist) {
		return Status{State: None}, nil
	} else if err != nil {
		return status, err
	}
	err = json.Unmarshal(encoded, &status)
	return status, err
}

func (s Status) write(dataDir string) error {
	encoded, err := json.Marshal(s)
	if err != nil {
		return err
	}
	name := filepath.Join(dataDir, statusName)
	if err := writeFile(name+".new", 0o600, copyOf(bytes.NewReader(encoded))); err != nil {
		return err
	}
	return os.Rename(name+".new", name)
}

func tryLock(dataDir string, how int) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dataDir, lockName), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrBusy
		}
		return nil, err
	}
	return file, nil
}

// lock retries briefly, since ReadStatus or a runner that has just finished may hold the lock.
func lock(dataDir string) (*os.File, error) {
	for tries := 1; ; tries++ {
		file, err := tryLock(dataDir, syscall.LOCK_EX)
		if !errors.Is(err, ErrBusy) || tries == 10 {
			return file, err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// writeFile writes and syncs a file with exactly that mode, whatever the umask. On an error it removes the file.
func writeFile(name string, mode fs.FileMode, fill func(io.Writer) error) error {
	os.Remove(name)
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = errors.Join(file.Chmod(mode), file.Sync())
	}
	if err = errors.Join(err, file.Close()); err != nil {
		os.Remove(name)
	}
	return err
}

func copyOf(from io.Reader) func(io.Writer) error {
	return func(to io.Writer) error {
		_, err := io.Copy(to, from)
		return err
	}
}

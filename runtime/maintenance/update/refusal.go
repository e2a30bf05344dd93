package update

import (
	"os"
	"path/filepath"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// refusalName is the file in which the host answers a SIGHUP that it does not act on.
const refusalName = "update-refused"

// Refuse tells the runner of an update, if there is one, why the host will not restart. The runner then rolls back at once.
func Refuse(dataDir string, cause error) error {
	if status, err := ReadStatus(dataDir); err != nil || status.State != Running {
		return err
	}
	return os.WriteFile(filepath.Join(dataDir, refusalName), []byte(fault.Plain(cause)), 0o600)
}

// takeRefusal returns the host's refusal and removes it, or returns "".
func (r *runner) takeRefusal() string {
	path := filepath.Join(r.DataDir, refusalName)
	cause, _ := os.ReadFile(path) // Usually there is none.
	if len(cause) > 0 {
		os.Remove(path)
	}
	return string(cause)
}

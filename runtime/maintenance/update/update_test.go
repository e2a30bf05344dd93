package update_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAnUpdateSwapsTheBinaryAndASecondAtOnceIsRefused(t *testing.T) {
	f := setup(t)
	f.publish("1.10.0", "")
	pid, _ := f.start()
	if got := f.status(); got.State != update.None {
		t.Errorf("%+v", got)
	}
	f.pauseSource.Lock()
	first, second := f.request(), f.request()
	f.pauseSource.Unlock()
	if first != "" || !strings.HasPrefix(second, "busy") {
		t.Errorf("first %q, second %q", first, second)
	}
	f.checkOutcome(update.Updated, "1.10.0 is running", "1.10.0")
	if got := f.health(); got != (health{"1.10.0", pid}) {
		t.Error(got)
	}
	f.startUpdate()
	f.checkOutcome(update.Refused, "not newer", "1.10.0")
}

func TestABadReleaseChangesNothing(t *testing.T) {
	f := setup(t)
	pid, _ := f.start()
	overwrite := func(name, old, with string) {
		name = filepath.Join(f.release, name)
		text, err := os.ReadFile(name)
		testenv.Check(t, err)
		testenv.Check(t, os.WriteFile(name, []byte(strings.Replace(string(text), old, with, 1)), 0o644))
	}
	for _, c := range []struct {
		want    string
		corrupt func()
	}{
		{"signature does not match", func() { overwrite(update.ManifestName, "2.0.0", "3.0.0") }},
		{"not the one that was signed", func() { overwrite("binary", "2.0.0", "6.6.6") }},
		{"answered 404", func() { testenv.Check(t, os.Remove(filepath.Join(f.release, update.SignatureName))) }},
		{"not newer", func() { f.publish("1.9.0-rc.1", "") }},
		{"no binary for", func() { f.sign("2.0.0", "plan9/386") }},
		{"signature does not match", func() {
			_, f.key = update.GenerateKey()
			f.publish("2.0.0", "")
		}},
	} {
		f.publish("2.0.0", "")
		c.corrupt()
		f.startUpdate()
		f.checkOutcome(update.Refused, c.want, "1.9.0")
		if left, _ := filepath.Glob(f.binary + "*"); len(left) != 1 || f.health() != (health{"1.9.0", pid}) {
			t.Errorf("%v are left, and %v runs", left, f.health())
		}
	}
}

func TestAnUnreadyCandidateIsRolledBackInTheSameProcess(t *testing.T) {
	f := setup(t)
	f.config.Ready = 3 * time.Second
	f.publish("2.0.0", "unready")
	pid, _ := f.start()
	f.startUpdate()
	f.checkOutcome(update.RolledBack, "not ready within", "1.9.0")
	if got := f.health(); got != (health{"1.9.0", pid}) {
		t.Error(got)
	}
}

func TestTheRunnerStartsTheOldBinaryItself(t *testing.T) {
	for flaw, want := range map[string]string{"exits": "exited", "hangs": "not ready within"} {
		t.Run(flaw, func(t *testing.T) {
			f := setup(t)
			f.config.Ready, f.config.Grace = 4*time.Second, 500*time.Millisecond
			f.publish("2.0.0", flaw)
			pid, ended := f.start()
			f.startUpdate()
			f.checkOutcome(update.RolledBack, want, "1.9.0")
			<-ended
			if got := f.health(); got.Version != "1.9.0" || got.PID == pid {
				t.Error(got)
			}
			// This needs the first host's arguments and environment, and the lock free.
			f.publish("2.0.1", "")
			f.startUpdate()
			f.checkOutcome(update.Updated, "", "2.0.1")
		})
	}
}

func TestASupervisorsHostIsLeftAlone(t *testing.T) {
	f := setup(t)
	f.publish("2.0.0", "exits")
	f.start()
	f.startUpdate()
	f.waitForStep("Rolling back")
	pid, _ := f.start()
	f.checkOutcome(update.RolledBack, "1.9.0 is running", "1.9.0")
	if got := f.health(); got.PID != pid {
		t.Error(got)
	}
}

func TestAHostThatDoesNotRestartIsNotKilled(t *testing.T) {
	f := setup(t)
	f.config.Drain = 200 * time.Millisecond
	f.build(f.binary, "1.9.0 ignores-hup")
	f.publish("2.0.0", "")
	pid, _ := f.start()
	f.startUpdate()
	f.checkOutcome(update.RolledBack, "did not restart", "1.9.0")
	if got := f.health(); got.PID != pid {
		t.Error(got)
	}
}

func TestARunnerThatIsEnded(t *testing.T) {
	for signal, want := range map[syscall.Signal]struct {
		state            update.State
		message, version string
	}{
		syscall.SIGTERM: {update.RolledBack, "for the next start", "1.9.0"},
		syscall.SIGKILL: {update.Failed, "interrupted", "2.0.0"},
	} {
		t.Run(signal.String(), func(t *testing.T) {
			f := setup(t)
			f.publish("2.0.0", "unready")
			f.start()
			f.startUpdate()
			f.waitForStep("to be ready")
			f.signalRunner(signal)
			f.checkOutcome(want.state, want.message, want.version)
		})
	}
}

func TestMistakenKeysAndSourcesAreExplained(t *testing.T) {
	public, private := update.GenerateKey()
	const address = "http://127.0.0.1/release.json"
	testenv.Check(t, update.Source{URL: " " + address + "\n", PublicKey: "\ufeff" + public + "\r\n"}.Check())
	_, swapped := update.Sign(t.TempDir(), "1.0.0", public, nil)
	_, unnumbered := update.Sign(t.TempDir(), "latest", private, nil)
	_, traversal := update.Sign(t.TempDir(), "1.0.0", private, map[string]string{"linux/amd64": "../binary"})
	for want, err := range map[string]error{
		"must stay secret": update.Source{URL: address, PublicKey: private}.Check(),
		"44 characters":    update.Source{URL: address, PublicKey: public[:20]}.Check(),
		"https://":         update.Source{URL: "/srv/releases", PublicKey: public}.Check(),
		"signing key must": swapped, "like 1.4.0": unnumbered, "plain file name": traversal,
	} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), private) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

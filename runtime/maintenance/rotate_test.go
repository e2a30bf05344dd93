package maintenance_test

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func rotate(t *testing.T, config host.Config, newKey string) (rotation host.Rotation) {
	t.Helper()
	testenv.Check(t, host.RotateKey(t.Context(), config, newKey, func(r host.Rotation) { rotation = r }))
	return rotation
}

// stoppedHost has a sealed value, which the guide's route reads.
func stoppedHost(t *testing.T, options ...func(*host.Config)) *hosttest.Host {
	h := hosttest.Start(t, options...)
	h.Put("/admin/api/guide", object{"file": "SKILL.md", "content": "Our own guide."}).Want(200)
	h.Stop()
	return h
}

func TestADamagedValueIsNamedAndStopsNoRotation(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	root := h.OpenRoot()
	damaged, whole := h.Say(root, "first"), h.Say(root, "second")
	h.SQL(`UPDATE runs SET input = set_byte(input, 20, get_byte(input, 20) # 1) WHERE id = $1`, damaged)
	h.Stop()
	if got := rotate(t, h.Config, testKey(8)).Damaged; len(got) != 1 || !strings.Contains(got[0], "runs.input") || !strings.Contains(got[0], root) {
		t.Errorf("the damaged values are %q", got)
	}
	h.Config.MasterKey = testKey(8)
	h.Restart().Claim().Is("run_id", whole, "input", "second")
}

// aloneInItsFolder moves an archive away from the key that was exported beside it.
func aloneInItsFolder(t *testing.T, path string) string {
	return write(t, filepath.Join(t.TempDir(), "backup"), read(t, path))
}

func TestABackupRestoresAfterTwoRotationsOfAKeyFile(t *testing.T) {
	t.Parallel()
	config := stoppedHost(t, keyFile).Config
	// The first release's rotation left only this.
	write(t, filepath.Join(config.DataDir, "master.key.previous"), testKey(7))
	archives := []string{releaseArchive(t, nil), aloneInItsFolder(t, backUp(t, config))}
	rotate(t, config, "")
	rotate(t, config, "")
	key := read(t, config.DataDir, "master.key")
	for _, path := range archives {
		h := restoreAndRelease(t, path, func(c *host.Config) { c.DataDir, c.MasterKey = config.DataDir, "" })
		h.Get("/admin/api/guide").Want(200)
		if h.Stop(); read(t, config.DataDir, "master.key") != key {
			t.Error("a retired key came back into force")
		}
	}
}

func TestABackupRestoresAfterTwoRotationsOfAKeyInTheEnvironment(t *testing.T) {
	t.Parallel()
	h := stoppedHost(t)
	path := backUp(t, h.Config)
	for _, next := range []string{testKey(8), testKey(9)} {
		// As in a container that is thrown away.
		elsewhere := h.Config
		elsewhere.DataDir = t.TempDir()
		if rotate(t, elsewhere, next).Resumed || !rotate(t, elsewhere, next).Resumed {
			t.Error("the first run must rotate, and the second must not")
		}
		h.Config.MasterKey = next
	}
	h.Restart().Stop()
	retired := testenv.Must(filepath.Glob(filepath.Join(h.Config.DataDir, "retired-keys", "*")))(t)
	for _, file := range retired {
		if strings.Contains(read(t, file), testKey(7)) || strings.Contains(read(t, file), testKey(8)) {
			t.Errorf("%s holds a key from the environment in plain text", file)
		}
	}
	if len(retired) != 2 {
		t.Errorf("retired keys: %v", retired)
	}
	restoreAndRelease(t, path, func(c *host.Config) { c.DataDir, c.MasterKey = h.Config.DataDir, testKey(9) }).Get("/admin/api/guide").Has("Our own guide.")
}

func TestASecondRunFinishesAKilledRotation(t *testing.T) {
	t.Parallel()
	config := stoppedHost(t, keyFile).Config
	db, file := postgrestest.Connect(t, config.DatabaseURL), filepath.Join(config.DataDir, "master.key")
	prepare := func() *vault.Vault { return testenv.Must(vault.PrepareNext(config.DataDir))(t) }
	commit := func() {
		from := testenv.Must(vault.Load(config.DataDir, "", nil))(t)
		testenv.Must(maintenance.RotateKey(t.Context(), db, from, prepare()))(t)
	}
	kills := []func(){
		func() { prepare() },
		commit,
		func() {
			commit()
			testenv.Check(t, os.Rename(file, file+".previous"))
		},
		func() {
			// The run has done everything, and ends before it can say so.
			killed := make(chan struct{})
			go func() {
				defer close(killed)
				_ = host.RotateKey(t.Context(), config, "", func(host.Rotation) { runtime.Goexit() })
			}()
			<-killed
			testenv.Eventually(t, "the killed run's lock is free", func() bool {
				return db.WithExclusiveLock(t.Context(), "rotate-key", func() error { return nil }) == nil
			})
		},
	}
	for i, kill := range kills {
		old := testenv.Must(vault.Load(config.DataDir, "", nil))(t)
		kill()
		rotation := rotate(t, config, "")
		var rotations int
		testenv.Check(t, db.Get(&rotations, `SELECT count(*) FROM audit_log WHERE action = 'host.rotate_key'`))
		kept := strings.TrimSpace(read(t, config.DataDir, "retired-keys", old.ID()+".key"))
		if rotations != i+1 || rotation.Resumed != (i > 0) || kept != old.Key() || testenv.Must(vault.Load(config.DataDir, "", nil))(t).ID() != rotation.KeyID {
			t.Fatalf("after kill %d there were %d rotations, the last %+v", i, rotations, rotation)
		}
	}
	hosttest.Start(t, func(c *host.Config) { *c = config }).Get("/admin/api/guide").Has("Our own guide.")
}

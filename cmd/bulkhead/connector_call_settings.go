package main

import (
	"os"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/standalone"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// callSettings stand in for a connection. A secret is never a flag, since it would show in the process list.
type callSettings struct {
	Settings     string   `group:"connection" type:"existingfile" placeholder:"FILE" help:"JSON with any of config, secrets, state, volatile, allow_private and ca."`
	Config       []string `group:"connection" sep:"none" placeholder:"NAME=VALUE" help:"A setting. Repeatable."`
	State        []string `group:"connection" sep:"none" placeholder:"KEY=TEXT" help:"An entry of the state. Repeatable."`
	AllowPrivate []string `group:"connection" placeholder:"HOST:PORT" help:"Private or unencrypted address that the module may reach. Repeatable."`
	HookURL      string   `group:"connection" default:"https://bulkhead.example/hooks/call" placeholder:"URL" help:"Webhook address that the module may tell its platform."`
	Offline      bool     `group:"connection" help:"Let no request leave. Each fails as unreachable."`
}

func (c callSettings) settings(module *standalone.Module) (s standalone.Settings, err error) {
	file := []byte("{}")
	if c.Settings != "" {
		if file, err = os.ReadFile(c.Settings); err != nil {
			return s, err
		}
	}
	if s, err = standalone.ParseSettings(file); err != nil {
		return s, err
	}
	s.AllowPrivate, s.HookURL, s.Offline = append(s.AllowPrivate, c.AllowPrivate...), c.HookURL, c.Offline
	for _, name := range module.SecretNames() {
		if value := os.Getenv(secretVariable(name)); value != "" {
			s.Secrets[name] = value
		}
	}
	for _, setting := range c.Config {
		name, value, found := strings.Cut(setting, "=")
		if !found {
			return s, fault.Request("config", "--config must be NAME=VALUE")
		} else if slices.Contains(module.SecretNames(), name) {
			return s, fault.Request("config."+name, "%q is a secret, and a flag would show it in the process list; set %s", name, secretVariable(name))
		}
		s.Config[name] = module.SettingValue(name, value)
	}
	for _, entry := range c.State {
		key, value, found := strings.Cut(entry, "=")
		if !found {
			return s, fault.Request("state", "--state must be KEY=TEXT")
		}
		s.State[key] = abi.Bytes(value)
	}
	return s, nil
}

func secretVariable(name string) string {
	return "BULKHEAD_SECRET_" + strings.ToUpper(strings.NewReplacer(".", "_", "-", "_").Replace(name))
}

package main

import (
	"context"
	"fmt"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

type operatorCommands struct {
	List          operatorListCommand  `cmd:"" help:"List the operators."`
	Add           operatorAddCommand   `cmd:"" help:"Add an operator, and print their password."`
	ResetPassword operatorResetCommand `cmd:"" help:"Print a new password for an operator who has lost theirs."`
}

func (operatorCommands) Help() string {
	return "These commands use the database directly, so they need no token.\n\n" + examples("bulkhead operator reset-password ada")
}

type operatorListCommand struct {
	storage
	printer
}

func (c operatorListCommand) Run(ctx context.Context) error {
	var list operator.List
	if err := host.WithOperators(ctx, c.config(), func(operators *operator.Store) (err error) {
		const all = 1 << 20
		list, err = operators.List(ctx, page.Request{Limit: all})
		return err
	}); err != nil {
		return err
	}
	return c.print(list.Operators, func() {
		for _, o := range list.Operators {
			fmt.Printf("%-8s %s\n", o.Role, o.Name)
		}
	})
}

type operatorAddCommand struct {
	Name string `arg:"" help:"The operator's name."`
	Role string `enum:"admin,editor,viewer" default:"admin" help:"A viewer reads. An editor also changes things, approves business calls and installs connectors. An admin also manages operators and the host."`
	storage
	printer
}

func (c operatorAddCommand) Run(ctx context.Context) error {
	return host.WithOperators(ctx, c.config(), func(operators *operator.Store) error {
		password, err := operators.Add(ctx, c.Name, access.Role(c.Role))
		if err != nil {
			return err
		}
		return c.showPassword(c.Name, password, "")
	})
}

type operatorResetCommand struct {
	Name string `arg:"" help:"The operator's name."`
	storage
	printer
}

const resetEnds = "The reset lifts the operator's lockout, and ends their sign-ins, API tokens, linked chat accounts and local agents' logins."

func (operatorResetCommand) Help() string { return resetEnds }

func (c operatorResetCommand) Run(ctx context.Context) error {
	return host.WithOperators(ctx, c.config(), func(operators *operator.Store) error {
		password, err := operators.ResetPassword(ctx, c.Name)
		if err != nil {
			return err
		}
		return c.showPassword(c.Name, password, resetEnds+"\n")
	})
}

// showPassword fails if the password cannot be written, since nothing can show it again.
func (p printer) showPassword(name, password, note string) error {
	if p.JSON {
		return printJSON(fields{"name": name, "password": password})
	}
	_, err := fmt.Printf("The password is %s\nIt can be changed on the panel's Account page.\n%s", password, note)
	return err
}

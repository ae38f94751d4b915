package spillctl

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spillway-go/spillway/internal/protocol/apitypes"
)

// etcdAuthor is displayed as the author of a direct write to etcd.
const etcdAuthor = "(etcd)"

type historyCommand struct {
	List historyListCommand `cmd:"" default:"withargs" help:"List changes, newest first."`
	Show historyShowCommand `cmd:"" help:"Show one change, with its diff."`
}

type historyListCommand struct {
	Service serviceName `arg:"" optional:"" help:"Only this service."`
	Name    string      `arg:"" optional:"" help:"Only this document, and the overrides of this rule."`
	Key     string      `arg:"" optional:"" help:"Only this key's override."`
	Limit   int         `help:"The most changes to list, or 0 for all." default:"20"`
}

func (c *historyListCommand) Run(in *invocation) error {
	changes, err := list[apitypes.Change](in, "/history", c.Limit, "service", string(c.Service), "name", c.Name, "key", c.Key)
	if err != nil {
		return err
	}
	return in.print(changes, func() {
		rows := [][]string{{"ID", "WHEN", "WHO", "ACTION", "WHAT", "WHY"}}
		for _, c := range changes {
			rows = append(rows, []string{c.ID, c.At.Local().Format(time.RFC3339), cmp.Or(c.Who, etcdAuthor), string(c.Action), describe(c.Ref), c.Why})
		}
		in.printTable(rows)
	})
}

type historyShowCommand struct {
	ID string `arg:"" help:"The change, from the list."`
}

func getChange(in *invocation, id string) (apitypes.ChangeDetail, error) {
	return get[apitypes.ChangeDetail](in, "/history/"+url.PathEscape(id))
}

func (c *historyShowCommand) Run(in *invocation) error {
	d, err := getChange(in, c.ID)
	if err != nil {
		return err
	}
	return in.print(d, func() {
		in.printLine("%s of %s at revision %d, by %s on %s", d.Action, describe(d.Ref), d.Revision, cmp.Or(d.Who, etcdAuthor), d.At.Local().Format(time.RFC3339))
		if d.Why != "" {
			in.printLine("why: %s", d.Why)
		}
		in.printLine("%s", strings.TrimSuffix(d.Diff, "\n"))
	})
}

type rollbackCommand struct {
	ID   string `arg:"" help:"The change to go back to. Going back to a deletion restores what it deleted."`
	Undo bool   `help:"Go back to just before the change."`
	Why  string `help:"The reason, for the history."`
}

func (c *rollbackCommand) Run(in *invocation) error {
	d, err := getChange(in, c.ID)
	if err != nil {
		return err
	}
	e, err := call[apitypes.Entry](in, http.MethodPost, "/rollback", nil, apitypes.Rollback{ID: c.ID, Undo: c.Undo, Revision: d.Current, Why: c.Why})
	if err != nil {
		return err
	}
	return in.printEntry(e)
}

// printEntry prints the entry that results from a change.
func (in *invocation) printEntry(e apitypes.Entry) error {
	return in.print(e, func() {
		if e.Revision == 0 {
			in.printLine("%s is deleted", describe(e.Ref))
		} else {
			in.printLine("%s at revision %d:\n%s", describe(e.Ref), e.Revision, strings.TrimRight(e.Text, "\r\n"))
		}
	})
}

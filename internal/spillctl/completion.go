package spillctl

import (
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// Each script passes the words before the cursor to "spillctl complete", and falls back to file names if
// there are no candidates.
var completionScripts = map[string]string{
	"bash": `_spillctl() { COMPREPLY=($(spillctl complete "${COMP_WORDS[@]:1:COMP_CWORD}")); }
complete -o default -F _spillctl spillctl`,
	"zsh": `_spillctl() { compadd -- $(spillctl complete "${(@)words[2,CURRENT]}") || _files; }
compdef _spillctl spillctl`,
	"fish": `function __spillctl
    set -l current (commandline -ct)
    spillctl complete (commandline -opc)[2..] "$current"
end
complete -c spillctl -a '(__spillctl)'`,
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish." suggest:"bash,zsh,fish"`
}

func (c *completionCommand) Run(in *invocation) error {
	in.printLine("%s", completionScripts[c.Shell])
	return nil
}

type completeCommand struct {
	Words []string `arg:"" optional:""`
}

func (c *completeCommand) Run(in *invocation, parsed *kong.Context) error {
	if len(c.Words) == 0 {
		return nil
	}
	node, partial := parsed.Model.Node, c.Words[len(c.Words)-1]
	for _, word := range c.Words[:len(c.Words)-1] {
		if i := slices.IndexFunc(node.Children, func(n *kong.Node) bool { return n.Name == word }); i >= 0 {
			node = node.Children[i]
		}
	}
	var candidates []string
	for _, child := range node.Children {
		if !child.Hidden {
			candidates = append(candidates, child.Name)
		}
	}
	for _, argument := range node.Positional {
		candidates = append(candidates, argument.Tag.GetAll("suggest")...)
	}
	if strings.HasPrefix(partial, "-") {
		for _, flag := range slices.Concat(node.AllFlags(true)...) {
			candidates = append(candidates, "--"+flag.Name)
		}
	}
	for candidate := range strings.SplitSeq(strings.Join(candidates, ","), ",") {
		if candidate != "" && strings.HasPrefix(candidate, partial) {
			in.printLine("%s", candidate)
		}
	}
	return nil
}

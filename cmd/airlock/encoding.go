package main

import (
	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/text"
)

// encodingFlag adds --encoding to commands that read users' files.
func encodingFlag(into *text.Encoding, commands ...*cobra.Command) {
	for _, cmd := range commands {
		cmd.Flags().Var(into, "encoding", "the `name` of the input's encoding, such as windows-1252 (default: UTF-8, or what a byte-order mark says)")
	}
}

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/runtimes"
)

func newModelLoadCommand(a *app) *cobra.Command {
	cmd := command("load PATH|--shipped", "Put a model in use on every producer, without a restart",
		"airlock model load ours.onnx", "airlock model load exported-classifier/", "airlock model load --shipped")
	cmd.Args = takes(0, 1)
	shipped := cmd.Flags().Bool("shipped", false, "go back to the model in the binary")
	return a.operating(cmd, func(ctx context.Context, n *node.Node, args []string) (err error) {
		if *shipped == (len(args) == 1) {
			return errors.New("give either a model's file or directory, or --shipped")
		}
		var model []byte
		if !*shipped {
			if model, err = classifier.ReadModel(args[0]); err != nil {
				return fmt.Errorf("the model in use stays: %w", err)
			}
		}
		return a.loadModel(ctx, n, model)
	})
}

// loadModel tries a model in this process, and then puts it in use on every producer. A nil model is the shipped one.
func (a *app) loadModel(ctx context.Context, n *node.Node, model []byte) error {
	if err := runtimes.Resolve(ctx, &n.Config.Runtimes, a.stderr, runtimes.ONNX); err != nil {
		return err
	}
	tried, err := classifier.Open(classifier.Options{Library: n.Config.Runtimes.ONNX, Device: "cpu", Model: model})
	if err != nil {
		return fmt.Errorf("the model in use stays: %w", err)
	}
	version, name := tried.Version(), ""
	tried.Close()
	if model != nil {
		name = version
	}
	if err := n.Registry.SetModel(ctx, name, model); err != nil {
		return err
	}
	producers, err := n.ReloadModel(ctx)
	if err != nil {
		return fmt.Errorf("the model is stored, but %w", err)
	}
	if producers == 0 {
		a.note("no producer answered; each loads the model when it starts")
	}
	return a.report(map[string]any{"model": version, "producers": producers}, "The model %s is in use.", version)
}

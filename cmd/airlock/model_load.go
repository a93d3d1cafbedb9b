package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/runtimes"
)

func init() { modelCommands = append(modelCommands, newModelLoadCommand) }

func newModelLoadCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "load FILE|--shipped", Short: "Put a model in use on every producer, without a restart", Args: takes(0, 1),
		Example: "  airlock model load ours.onnx\n  airlock model load --shipped",
	}
	shipped := cmd.Flags().Bool("shipped", false, "go back to the model in the binary")
	return a.operating(cmd, func(ctx context.Context, n *node.Node, args []string) (err error) {
		if *shipped == (len(args) == 1) {
			return errors.New("give either a model's file or --shipped")
		}
		var model []byte
		if !*shipped {
			if model, err = readModelFile(args[0]); err != nil {
				return err
			}
		}
		return a.loadModel(ctx, n, model)
	})
}

func readModelFile(path string) ([]byte, error) {
	const largest = 256 << 20
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the model: %w", err)
	}
	if !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > largest {
		return nil, fmt.Errorf("%s is not a model: that is a file of 1 byte to 256 MiB", path)
	}
	return os.ReadFile(path)
}

// loadModel tries a model here before any producer sees it. nil is the shipped one.
func (a *app) loadModel(ctx context.Context, n *node.Node, model []byte) error {
	if err := runtimes.Resolve(ctx, &n.Config.Runtimes, a.stderr, runtimes.ONNX); err != nil {
		return err
	}
	tried, err := classifier.Open(classifier.Options{Library: n.Config.Runtimes.ONNX, Device: "cpu", Model: model})
	if err != nil {
		return fmt.Errorf("the model in use stays: %w", err)
	}
	version, name := tried.Version(), ""
	if tried.Close(); model != nil {
		name = version
	}
	if err := n.Registry.SetModel(ctx, name, model); err != nil {
		return err
	}
	producers, err := reloadProducers(ctx, n.Bus.Core)
	if err != nil {
		return fmt.Errorf("the model is stored, but %w", err)
	}
	if producers == 0 {
		a.note("no producer answered; each loads the model when it starts")
	}
	if a.json {
		return a.print(struct {
			Model     string `json:"model"`
			Producers int    `json:"producers"`
		}{version, producers})
	}
	a.say("The model %s is in use.", version)
	return nil
}

// reloadProducers returns how many producers said that they have loaded the registry's model.
func reloadProducers(ctx context.Context, nc *nats.Conn) (int, error) {
	answers, err := nc.SubscribeSync(nc.NewInbox())
	if err == nil {
		defer func() { _ = answers.Unsubscribe() }()
		err = nc.PublishRequest(bus.ReloadModel, answers.Subject, nil)
	}
	if err != nil {
		return 0, fmt.Errorf("the producers could not be told: %w", err)
	}
	// Producers load side by side, so the others answer soon after the first.
	for count, patience := 0, time.Minute; ; count, patience = count+1, 500*time.Millisecond {
		wait, cancel := context.WithTimeout(ctx, patience)
		answer, err := answers.NextMsgWithContext(wait)
		cancel()
		switch {
		case errors.Is(err, nats.ErrNoResponders) || count > 0 && errors.Is(err, context.DeadlineExceeded):
			return count, nil
		case err != nil:
			return count, fmt.Errorf("no producer has confirmed it: %w", err)
		case len(answer.Data) > 0:
			return count, fmt.Errorf("a producer kept its old one: %s", answer.Data)
		}
	}
}

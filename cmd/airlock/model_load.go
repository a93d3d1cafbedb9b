package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/producer"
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
	return a.report(map[string]any{"model": version, "producers": producers}, "The model %s is in use.", version)
}

// reloadProducers returns how many producers said that they have loaded the registry's model.
func reloadProducers(ctx context.Context, nc *nats.Conn) (int, error) {
	answers, err := nc.SubscribeSync(nc.NewInbox())
	if err == nil {
		defer func() { _ = answers.Unsubscribe() }()
		err = nc.PublishMsg(&nats.Msg{Subject: bus.ReloadModel, Reply: answers.Subject, Header: nats.Header{producer.LoadingHeader: {"true"}}})
	}
	if err != nil {
		return 0, fmt.Errorf("the producers could not be told: %w", err)
	}
	// Each producer answers at once that it is loading, and again when it is done, which for a large model takes long.
	const first, next, loading = time.Minute, 500 * time.Millisecond, 10 * time.Minute
	var started, done int
	for patience := first; ; {
		wait, cancel := context.WithTimeout(ctx, patience)
		answer, err := answers.NextMsgWithContext(wait)
		cancel()
		switch {
		case errors.Is(err, nats.ErrNoResponders) || patience == next && errors.Is(err, context.DeadlineExceeded):
			return done, nil
		case err != nil:
			return done, fmt.Errorf("only %d of %d producers have confirmed it: %w", done, max(started, 1), err)
		case answer.Header.Get(producer.LoadingHeader) != "":
			started++
		case len(answer.Data) > 0:
			return done, fmt.Errorf("a producer kept its old one: %s", answer.Data)
		default:
			done++
		}
		if patience = next; done < started {
			patience = loading
		}
	}
}

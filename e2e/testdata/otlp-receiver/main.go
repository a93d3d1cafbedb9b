// Command receiver runs the OpenTelemetry Collector's OTLP receiver on the address that it is given. It prints "ready",
// and then each request that it accepts as a line of JSON, until its standard input ends.
//
// It is a module of its own, so that the Collector stays out of Airlock's go.mod.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func show(data []byte, err error) error {
	if err == nil {
		_, err = fmt.Printf("%s\n", data)
	}
	return err
}

func main() {
	ctx, factory := context.Background(), otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	check(confmap.NewFromStringMap(map[string]any{"protocols::http::endpoint": os.Args[1]}).Unmarshal(config))
	settings := receiver.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings()}
	traces := must(consumer.NewTraces(func(_ context.Context, t ptrace.Traces) error {
		return show((&ptrace.JSONMarshaler{}).MarshalTraces(t))
	}))
	logs := must(consumer.NewLogs(func(_ context.Context, l plog.Logs) error { return show((&plog.JSONMarshaler{}).MarshalLogs(l)) }))
	must(factory.CreateTraces(ctx, settings, config, traces))
	check(must(factory.CreateLogs(ctx, settings, config, logs)).Start(ctx, componenttest.NewNopHost())) // both share one server
	fmt.Println("ready")
	must(io.Copy(io.Discard, os.Stdin))
}

// Package worker takes jobs from the queue and runs them in sandboxes, and
// applies and undoes the change sets that the gate lets through.
//
// A run goes through prepare.go, execute.go, measure.go and conclude.go,
// in that order. A worker decides nothing about what a run changed: it measures
// the change and hands it to a monitor. It writes to real files only in
// promote.go, and only for a job that the event log shows as approved.
package worker

// Package deploy holds the files that install Airlock, and the tests of each way
// to run it: on one machine, against outside servers, in Compose and under systemd.
//
// It exports nothing. The stack of one machine is internal/stack, and the
// configuration of outside servers comes from internal/serverconf.
package deploy

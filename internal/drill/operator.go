package drill

import (
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/node"
)

// AsOperator lets a drill run with the operator's credentials.
func AsOperator[C Client](n *node.Node, connect func(string, ...nats.Option) (C, error)) Deps {
	cfg := n.Config
	return Deps{Registry: n.Registry, Home: cfg.Home, Connect: func() (Client, error) {
		if cfg.Owner.AgentToken == "" {
			return nil, errors.New("a drill needs owner.agent_token, which this configuration does not have")
		}
		return connect(config.WithLogin(cfg.NATS.URL, Agent, cfg.Owner.AgentToken), bus.TLS(cfg.NATS.CAFile, cfg.NATS.CertFile, cfg.NATS.KeyFile)...)
	}}
}

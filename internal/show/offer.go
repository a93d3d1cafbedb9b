package show

import (
	"context"
	"strings"

	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Unlisted returns the hosts and registries that a job was refused, and that a person could allow.
// A job that may have tried to send data out has none.
func Unlisted(r *pb.Result) (entries []string) {
	for _, f := range r.Findings {
		if f.Check == pb.CheckExfiltration {
			return nil
		}
		entries = append(entries, f.Allow...)
	}
	return entries
}

// Offer asks whether a job's agent may read from a host from now on. Only a yes allows it.
func (p *Prompt) Offer(ctx context.Context, r *pb.Result, entry string) bool {
	p.line("")
	p.line("%s  %s was refused %s in: %s", p.styled(bold, "AGENT:"), r.Agent, text.Line(entry), text.Line(text.Clip(r.Command, width)))
	line, _ := p.read(ctx, p.styled(bold, "LET IT READ FROM THERE FROM NOW ON (y/N):"))
	answer := strings.ToLower(strings.TrimSpace(line))
	return answer == "y" || answer == "yes"
}

package show

import (
	"text/tabwriter"
	"time"

	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Grants writes a table of grants.
func (p Printer) Grants(grants []*pb.Grant) {
	table := tabwriter.NewWriter(p.w, 0, 0, 2, ' ', 0)
	rows := Printer{w: table}
	rows.line("ID\tAGENT\tAUTHOR\tSCOPE\tALLOWS")
	for _, g := range grants {
		rows.line("%s\t%s\t%s\t%s\t%s", g.Id, g.Agent, g.Author, Scope(g), text.Line(g.Effect.GetDescription()))
	}
	_ = table.Flush() // as with any other line
}

// Scope says where and how long a grant counts.
func Scope(g *pb.Grant) string {
	if g.Session == nil {
		return g.Scope
	}
	return "session " + text.Line(*g.Session) + ", until " + g.ExpiresAt.AsTime().Local().Format(time.DateTime)
}

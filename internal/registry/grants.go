package registry

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// An agent's grants are one entry, which holds an encoded GrantList.
const (
	grantsPrefix   = prefix + "grants."
	maxGrants      = 1000
	maxGrantsBytes = 512 << 10
)

// Grants returns an agent's grants that are in force.
func (r *Registry) Grants(ctx context.Context, agent string) ([]*pb.Grant, error) {
	data, _, err := read[[]byte](ctx, r.stream, grantsPrefix+agent)
	if err != nil {
		return nil, err
	}
	return r.inForce(ctx, data)
}

// inForce leaves out the grants that have expired, and those whose author has been revoked.
func (r *Registry) inForce(ctx context.Context, data []byte) (grants []*pb.Grant, err error) {
	list, authors := &pb.GrantList{}, map[string]Account{}
	if err := proto.Unmarshal(data, list); err != nil {
		return nil, fmt.Errorf("read an agent's grants: %w", err)
	}
	for _, g := range list.Grants {
		if _, known := authors[g.Author]; !known {
			if authors[g.Author], err = r.Account(ctx, g.Author); err != nil {
				return nil, err
			}
		}
		if !authors[g.Author].Revoked && (g.ExpiresAt == nil || time.Now().Before(g.ExpiresAt.AsTime())) {
			grants = append(grants, g)
		}
	}
	return grants, nil
}

// AllGrants returns every agent's grants that are in force, oldest first.
func (r *Registry) AllGrants(ctx context.Context) ([]*pb.Grant, error) {
	byAgent, err := entriesUnder(ctx, r, grantsPrefix, r.Grants)
	all := slices.Concat(byAgent...)
	slices.SortFunc(all, func(a, b *pb.Grant) int { return strings.Compare(a.Id, b.Id) })
	return all, err
}

func (r *Registry) changeGrants(ctx context.Context, agent string, change func([]*pb.Grant) []*pb.Grant) error {
	_, err := update(ctx, r, r.stream, grantsPrefix+agent, func(data *[]byte) error {
		grants, err := r.inForce(ctx, *data)
		if err == nil {
			*data, err = proto.Marshal(&pb.GrantList{Grants: change(grants)})
		}
		return err
	})
	return err
}

// AddGrants records and stores an agent's new grants, apart from those that it has already.
func (r *Registry) AddGrants(ctx context.Context, agent string, grants []*pb.Grant) error {
	had, err := r.Grants(ctx, agent)
	if err != nil {
		return err
	}
	grants = slices.DeleteFunc(slices.Clone(grants), func(g *pb.Grant) bool {
		return slices.ContainsFunc(had, func(old *pb.Grant) bool {
			return old.GetSession() == g.GetSession() && proto.Equal(old.Effect, g.Effect)
		})
	})
	if all := slices.Concat(had, grants); len(all) > maxGrants || proto.Size(&pb.GrantList{Grants: all}) > maxGrantsBytes {
		return protocol.Refusal(pb.CodeTooLarge, "%s has %d grants, and room for no more; end some with 'airlock grants revoke'", agent, len(had))
	}
	for _, g := range grants {
		if err := r.recordGrant(ctx, g.Author, record.GrantAdd, g); err != nil {
			return err
		}
	}
	return r.changeGrants(ctx, agent, func(had []*pb.Grant) []*pb.Grant { return append(had, grants...) })
}

// RevokeGrant ends a grant, and returns it.
func (r *Registry) RevokeGrant(ctx context.Context, id, reviewer string) (*pb.Grant, error) {
	all, err := r.AllGrants(ctx)
	if err != nil {
		return nil, err
	}
	named := func(g *pb.Grant) bool { return g.Id == id }
	i := slices.IndexFunc(all, named)
	if i < 0 {
		return nil, protocol.Refusal(pb.CodeNotFound, "there is no grant %.80q; 'airlock grants' lists them", id)
	}
	if err := r.recordGrant(ctx, reviewer, record.GrantRevoke, all[i]); err != nil {
		return nil, err
	}
	return all[i], r.changeGrants(ctx, all[i].Agent, func(had []*pb.Grant) []*pb.Grant { return slices.DeleteFunc(had, named) })
}

func (r *Registry) recordGrant(ctx context.Context, actor, action string, g *pb.Grant) error {
	scope := strings.TrimSpace(g.Scope + " " + g.GetSession())
	detail := fmt.Sprintf("%s, %s, from job %s: %s", g.Agent, scope, g.JobId, g.Effect.GetDescription())
	return r.events.RecordAdmin(ctx, &record.Admin{Actor: actor, Action: action, Subject: g.Id, Detail: detail})
}

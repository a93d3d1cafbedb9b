package monitor

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/review"
	"github.com/airlock/airlock/internal/secrets"
)

// The webhook tells reviewers that a job waits. A delivery is repeated, less
// and less often, until it succeeds or the wait ends; the job records that it
// did, so a restart loses none. Receivers drop repeats by the delivery's id.

const maxBackoff = 5 * time.Minute

type retry struct {
	at    time.Time
	after time.Duration
}

func unannounced(j *record.Job) bool { return job.PhaseOf(j) == job.Held && !j.Notified }

func (m *monitor) startWebhook() error {
	review := m.Config.Review
	if review.WebhookURL == "" {
		return nil
	}
	if review.WebhookSecret == "" {
		return errors.New("review.webhook_url is set without review.webhook_secret, which signs each delivery")
	}
	var retries map[string]retry
	m.onHeld(func(ctx context.Context) { retries = m.announce(ctx, retries) })
	return nil
}

// announce makes the deliveries that are due, and returns those still to make.
func (m *monitor) announce(ctx context.Context, retries map[string]retry) map[string]retry {
	left := map[string]retry{}
	for _, held := range m.Jobs.Select(unannounced) {
		next := retries[held.Run()]
		if time.Now().Before(next.at) {
			left[held.Run()] = next
			continue
		}
		if err := m.deliver(ctx, held.Job); err != nil {
			m.warn(ctx, "tell the webhook", held.ID(), err)
			next.after = min(max(2*next.after, time.Second), maxBackoff)
			left[held.Run()] = retry{time.Now().Add(next.after), next.after}
			continue
		}
		m.chore(ctx, held.Job, job.Notify{Run: held.Run()})
	}
	return left
}

func (m *monitor) deliver(ctx context.Context, j *record.Job) error {
	r := j.Result
	command, effect := secrets.Redact(r.Command), secrets.Redact(review.Effect(r))
	body, err := json.Marshal(map[string]any{
		"event": "awaiting_approval", "id": r.Id, "agent": r.Agent, "tier": r.Tier,
		"command": command, "reason": secrets.Redact(r.Reason), "impact": effect,
		"kind": r.Approval.Kind, "required": r.Approval.Required, "digest": r.Approval.Digest,
		"expires_at": r.Approval.ExpiresAt.AsTime(),
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.Config.Review.WebhookURL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, []byte(m.Config.Review.WebhookSecret))
	mac.Write(append([]byte(timestamp+"."), body...))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Airlock-Delivery", j.Run())
	request.Header.Set("Airlock-Timestamp", timestamp)
	request.Header.Set("Airlock-Signature", fmt.Sprintf("sha256=%x", mac.Sum(nil)))
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err // a webhook's URL is often a secret itself
	}
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %s", response.Status)
	}
	return nil
}

package record

import "github.com/airlock/airlock/internal/protocol"

// These have moved to package protocol.
var (
	Refusal, Retryable, AsRefusal = protocol.Refusal, protocol.Retryable, protocol.AsRefusal
	Text, Bytes, Output, NewChunk = protocol.Text, protocol.Bytes, protocol.OutputOf, protocol.NewChunk
	Duration, Wait                = protocol.Duration, protocol.Wait
)

const ChunkSize, MaxWait, LoneReviewer = protocol.ChunkSize, protocol.MaxWait, protocol.LoneReviewer

type Page = protocol.Page

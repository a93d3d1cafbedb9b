package protocol

// Optional returns the value for an optional field of the wire, which is absent where it would be zero.
func Optional[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

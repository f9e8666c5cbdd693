package capture

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sync/errgroup"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/codec"
	"github.com/pgsilt/pgsilt/internal/pg"
)

const (
	// statusEvery keeps the connection inside any usable wal_sender_timeout, however slow the sink.
	statusEvery = 500 * time.Millisecond
	pingEvery   = 10 * time.Second
	// silenceLimit is how long a server may leave a ping unanswered. It answers
	// only between records, and skipping a huge transaction can take minutes.
	silenceLimit = 5 * time.Minute
)

var errFarBehind = errors.New("far behind")

// streamer is one run of the replication protocol. One goroutine reads and one writes.
type streamer struct {
	*Reader
	conn   net.Conn
	asked  chan struct{}
	passed atomic.Uint64 // the decoder's position
	// leave asks the reading side to stop at the next transaction's end.
	leave atomic.Bool
}

func (r *Reader) stream(ctx context.Context) error {
	if err := r.Free(ctx); err != nil {
		return err
	}
	conn, err := r.DB.Replication(ctx)
	if err != nil {
		return err
	}
	defer pg.Hangup(conn)
	options := r.joinOptions(func(name, value string) string { return name + " " + value })
	err = pglogrepl.StartReplication(ctx, conn, `"`+r.Log+`"`, pglogrepl.LSN(r.Consumer.Through()),
		pglogrepl.StartReplicationOptions{Mode: pglogrepl.LogicalReplication, PluginArgs: []string{options}})
	if err != nil {
		return fmt.Errorf("starting replication: %w", err)
	}
	// Now that the slot is held, nobody can move it between this check and the stream.
	slot, err := r.Slot(ctx)
	if err != nil {
		return err
	}
	if gap := checkpoint.Gap(r.Consumer.Through(), slot.Slot); gap != "" {
		return errors.New(gap)
	}

	s := &streamer{Reader: r, conn: conn.Conn(), asked: make(chan struct{}, 1)}
	s.passed.Store(uint64(r.Consumer.Through()))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.receive(ctx, conn.Frontend()) })
	group.Go(func() error { return s.report(ctx) })
	group.Go(func() error { return s.watchLag(ctx, slot.Failover) })
	return group.Wait()
}

func (s *streamer) receive(ctx context.Context, frontend *pgproto3.Frontend) error {
	for {
		if frontend.ReadBufferLen() == 0 {
			if err := s.conn.SetReadDeadline(time.Now().Add(silenceLimit)); err != nil {
				return err
			}
		}
		message, err := frontend.Receive()
		if err != nil {
			return fmt.Errorf("the replication connection ended: %w", err)
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			err = s.handle(ctx, message.Data)
		case *pgproto3.ErrorResponse:
			err = classify(pgconn.ErrorResponseToPgError(message))
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("PostgreSQL is shutting down")
		}
		if err != nil {
			return err
		}
		if !s.Consumer.Open() {
			if s.passed.Store(uint64(s.Consumer.Through())); s.leave.Load() {
				return errFarBehind
			}
		}
	}
}

func (s *streamer) handle(ctx context.Context, data []byte) error {
	c := cursor{data: data}
	switch c.uint8() {
	case pglogrepl.XLogDataByteID:
		c.take(8 + 8 + 8) // two positions and the time
		return s.Consumer.Decode(ctx, c.data)
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		// Confirming this position is what keeps the log from growing while the tables are idle.
		lsn, micros, reply := checkpoint.LSN(c.uint64()), int64(c.uint64())+codec.EpochMicros, c.uint8() != 0
		if c.bad {
			return errMalformed
		}
		if s.Consumer.Idle(lsn, micros); reply {
			select {
			case s.asked <- struct{}{}:
			default:
			}
		}
	}
	return nil
}

// report confirms the durable position. It goes on while the reading side is blocked.
func (s *streamer) report(ctx context.Context) error {
	defer s.conn.Close() // which ends the reading side
	ticker := time.NewTicker(statusEvery)
	defer ticker.Stop()
	for pinged := time.Now(); ; {
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), s.sendStatus(false))
		case <-ticker.C:
		case <-s.asked:
		}
		ping := time.Since(pinged) > pingEvery
		if ping {
			pinged = time.Now()
		}
		if err := s.sendStatus(ping); err != nil {
			return err
		}
	}
}

func (s *streamer) sendStatus(ping bool) error {
	durable := uint64(s.Durable())
	status := []byte{pglogrepl.StandbyStatusUpdateByteID}
	for _, field := range []uint64{durable, durable, durable, uint64(time.Now().UnixMicro() - codec.EpochMicros)} {
		status = binary.BigEndian.AppendUint64(status, field)
	}
	if status = append(status, 0); ping {
		status[len(status)-1] = 1
	}
	message, err := (&pgproto3.CopyData{Data: status}).Encode(nil)
	if err != nil {
		return err
	}
	if err := s.conn.SetWriteDeadline(time.Now().Add(pingEvery)); err != nil {
		return err
	}
	_, err = s.conn.Write(message)
	return err
}

// watchLag switches to chunks when the stream falls far behind.
func (s *streamer) watchLag(ctx context.Context, failover bool) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		head, err := s.Head(ctx)
		if err != nil {
			return err
		}
		behind := checkpoint.LSN(s.passed.Load()).Behind(head) > farBehind
		s.chunksPay = !failover && (s.chunksPay || !behind)
		s.leave.Store(behind && s.chunksPay)
	}
}

package mailbox

import (
	"reflect"

	"github.com/asynkron/protoactor-go/actor"
)

// Proto.Actor tells nobody what kind of mailbox an actor has, so this file compares the types of its fields with those of a
// default one. If a later version has other fields, no actor passes, and that costs only time.
var (
	defaultMailbox    = reflect.ValueOf(actor.Unbounded()())
	defaultDispatcher = reflect.TypeOf(actor.NewDefaultDispatcher(1))

	mailboxField     = fieldIndex(reflect.TypeFor[*actor.ActorProcess](), "mailbox")
	queueField       = fieldIndex(defaultMailbox.Type(), "userMailbox")
	dispatcherField  = fieldIndex(defaultMailbox.Type(), "dispatcher")
	middlewaresField = fieldIndex(defaultMailbox.Type(), "middlewares")
)

func fieldIndex(pointer reflect.Type, name string) int {
	if field, ok := pointer.Elem().FieldByName(name); ok {
		return field.Index[0]
	}
	return -1
}

// NeverBlocks reports whether sending to a PID is sure not to wait, nor to run the program's code. That holds for a future,
// and for a local actor with the default mailbox and dispatcher. A bounded mailbox would deadlock an actor that filled its own.
func NeverBlocks(system *actor.ActorSystem, pid *actor.PID) bool {
	if pid.Address != system.Address() {
		return false
	}
	receiver, _ := system.ProcessRegistry.GetLocal(pid.Id)
	process, isActor := receiver.(*actor.ActorProcess)
	if !isActor {
		return reflect.TypeOf(receiver).String() == "*actor.futureProcess"
	}
	if min(mailboxField, queueField, dispatcherField, middlewaresField) < 0 {
		return false
	}
	box := reflect.ValueOf(process).Elem().Field(mailboxField).Elem()
	if box.Type() != defaultMailbox.Type() {
		return false
	}
	box = box.Elem()
	dispatcher := box.Field(dispatcherField).Elem()
	return box.Field(queueField).Elem().Type() == defaultMailbox.Elem().Field(queueField).Elem().Type() &&
		dispatcher.IsValid() && dispatcher.Type() == defaultDispatcher && box.Field(middlewaresField).Len() == 0
}

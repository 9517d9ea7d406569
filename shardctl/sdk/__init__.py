"""What an operator's author imports: `Operator`, `Context`, and the models of a spec and a status."""

"""Finding changes in behaviour that go beyond an application's normal range."""

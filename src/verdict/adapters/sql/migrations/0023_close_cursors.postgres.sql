-- Earlier steps read through cursors, which stay open until the commit. PostgreSQL alters no table that has one.
CLOSE ALL;

"""QTL mapping in crosses of two inbred lines."""

"""How the stages hold rows as columns, and the bytes in which they save and send them."""

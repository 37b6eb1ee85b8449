"""What the commands do: each sequences the layers below."""

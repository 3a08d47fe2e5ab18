from modelbuild.spec.source import SourceSpec

SPEC = SourceSpec("chain", "Chain", recognizes=lambda content: content[:6] == b"chain ", suffixes=(".chain",))

"""Each of ONNX Runtime's errors, as the narrowest of Niello's that catches all that it would."""

from niello.errors import DeviceError, FormatError, MissingFileError, NielloError, UnsupportedError

Fail = InvalidArgument = RuntimeException = NielloError
InvalidGraph = InvalidProtobuf = FormatError
NoSuchFile = MissingFileError
NotImplemented = UnsupportedError
EPFail = DeviceError

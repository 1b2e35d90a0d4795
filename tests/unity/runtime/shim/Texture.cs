// An RGB texture in memory. As in Unity, its first row is the bottom one, and a PNG's first row is the top one.
using System;
using System.Buffers.Binary;
using System.IO;
using System.IO.Compression;
using System.Linq;
using System.Text;

namespace UnityEngine;

public enum TextureFormat { RGB24 }

public record struct Color32(byte r, byte g, byte b, byte a);

public record struct Color(float r, float g, float b)
{
    public float this[int channel]
    {
        set => this = new Color(channel == 0 ? value : r, channel == 1 ? value : g, channel == 2 ? value : b);
    }
}

public class Texture2D(int w, int h, TextureFormat kind, bool mipmaps) : Object
{
    public int width = w, height = h;
    public TextureFormat format = kind;
    Color32[] m_Pixels = new Color32[w * h];

    public Color32[] GetPixels32() => m_Pixels.ToArray();
    public void SetPixels32(Color32[] pixels) => m_Pixels = pixels.ToArray();
    public void SetPixels(Color[] pixels) => m_Pixels = pixels.Select(p => new Color32(Byte(p.r), Byte(p.g), Byte(p.b), 255)).ToArray();
    public byte[] GetRawTextureData<T>() => m_Pixels.SelectMany(p => new[] { p.r, p.g, p.b }).ToArray();
    public void Apply() { }

    public byte[] EncodeToPNG()
    {
        var rows = new MemoryStream();
        using (var zip = new ZLibStream(rows, CompressionLevel.Fastest))
            foreach (var row in Enumerable.Reverse(GetRawTextureData<byte>().Chunk(3 * width)))
                zip.Write([0, .. row]); // 0: not filtered
        byte[] header = [.. BigEndian((uint)width), .. BigEndian((uint)height), 8, 2, 0, 0, 0]; // 8 bits, RGB
        return [0x89, .. "PNG\r\n\x1a\n"u8, .. Chunk("IHDR", header), .. Chunk("IDAT", rows.ToArray()), .. Chunk("IEND", [])];
    }

    static byte Byte(float value) => (byte)MathF.Round(255 * Math.Clamp(value, 0, 1));

    static byte[] BigEndian(uint value) => BitConverter.GetBytes(BinaryPrimitives.ReverseEndianness(value));

    static byte[] Chunk(string type, byte[] data)
    {
        byte[] body = [.. Encoding.ASCII.GetBytes(type), .. data];
        var crc = uint.MaxValue;
        foreach (var value in body)
        {
            crc ^= value;
            for (int bit = 0; bit < 8; bit++)
                crc = (crc >> 1) ^ ((crc & 1) * 0xEDB88320);
        }
        return [.. BigEndian((uint)data.Length), .. body, .. BigEndian(~crc)];
    }
}
